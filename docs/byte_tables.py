"""Write the manual's byte tables from the layouts: `python -m docs.byte_tables`.

A table stands between `<!-- bytes module:Class -->` and `<!-- /bytes -->`.
"""

import ast
import inspect
import itertools
import pkgutil
import re
from pathlib import Path

from laymap.layout import ByteOrder
from laymap.layout.declaration import declaration_of


def byte_table(cls):
    source = ast.parse(Path(inspect.getfile(cls)).read_text("utf-8"))
    body = next(node for node in source.body if getattr(node, "name", "") == cls.__name__).body
    lines, offset = ["| Offset | Bytes | Field | Stored as | Meaning |", "|---" * 5 + "|"], 0
    for statement, following in itertools.pairwise([*body, None]):
        field = declaration_of(cls).fields.get(getattr(getattr(statement, "target", 0), "id", ""))
        if field is None:
            continue
        dtype = field.fixed_dtype(ByteOrder.LITTLE)
        size = "" if dtype is None else dtype.itemsize
        is_described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        meaning = " ".join(following.value.value.split()) if is_described else ""
        stored_as = ast.unparse(statement.value).replace("|", r"\|")
        place = offset if field.is_stored else ""
        lines.append(f"| {place} | {size} | `{field.name}` | `{stored_as}` | {meaning} |")
        if field.is_stored:
            offset = "" if "" in (offset, size) else offset + size
    return "\n".join(lines)


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        filled = re.sub(
            r"(?s)(<!-- bytes (\S+) -->\n).*?(<!-- /bytes -->)",
            lambda found: f"{found[1]}\n{byte_table(pkgutil.resolve_name(found[2]))}\n\n{found[3]}",
            page.read_text("utf-8"),
        )
        page.write_text(filled, "utf-8")
