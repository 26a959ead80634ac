"""The decoder's search tree: word position, base, left context, right context.

It repeats what the phone entries say, so look-ups here never walk it. It is built for the
decoder's sake, and verified against the entries.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.mdef_binary import POSITIONS, BinaryMdef, TreeNode
from laymap.formats.sphinx.sequences import Ids, ranges
from laymap.layout import dtype_of

LEVELS = ("position", "base", "left", "right")


def level_sizes(n_ciphone: int) -> tuple[int, int, int, int]:
    """How many values each of `LEVELS` can take."""
    return len(POSITIONS), n_ciphone, n_ciphone, n_ciphone


def triphone_keys(triphones: NDArray[np.void], n_ciphone: int) -> Ids:
    """The index of each entry in a table indexed by `LEVELS`."""
    keys: Ids = triphones[LEVELS[0]].astype(np.intp)
    for level in LEVELS[1:]:
        keys *= n_ciphone
        keys += triphones[level]
    return keys


def first_repeat(keys: Ids) -> int | None:
    """The index of the first key that equals an earlier one."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return None
    order = np.argsort(keys, kind="stable")
    return int(order[1:][ordered[1:] == ordered[:-1]].min())


def build_tree(phone: NDArray[np.void], n_ciphone: int) -> NDArray[np.void]:
    """Lay the tree out level by level, with siblings in upstream's order: the newest first."""
    triphones = phone[n_ciphone:]
    branches, firsts, branch_of = np.unique(
        triphone_keys(triphones, n_ciphone) // n_ciphone, return_index=True, return_inverse=True
    )
    left_order = np.lexsort((-firsts, branches // n_ciphone))
    left_of = np.argsort(left_order)[branch_of]
    right_order = np.lexsort((-np.arange(len(triphones)), left_of))

    n_position = len(POSITIONS)
    contexts = [
        np.arange(n_position),
        np.tile(np.arange(n_ciphone), n_position),
        branches[left_order] % n_ciphone,
        triphones["right"][right_order],
    ]
    n_down = np.concatenate(
        [
            np.full(n_position, n_ciphone),
            np.bincount(branches // n_ciphone, minlength=n_position * n_ciphone),
            np.bincount(left_of, minlength=len(branches)),
        ]
    )
    n_inner = len(n_down)
    tree = np.zeros(n_inner + len(triphones), dtype_of(TreeNode))
    tree["ctx"] = np.concatenate(contexts)
    tree["n_down"][:n_inner] = n_down
    tree["down"][:n_inner] = np.where(n_down, n_position + np.cumsum(n_down) - n_down, -1)
    tree["down"][n_inner:] = n_ciphone + right_order
    return tree


def tree_problems(mdef: BinaryMdef) -> Iterator[FormatError]:
    """Walk the tree a level at a time; it must lead to each triphone by that triphone's key."""
    tree, n_ciphone = np.asarray(mdef.cd_tree), mdef.n_ciphone

    def first(invalid: Ids, nodes: Ids, expected: str) -> Iterator[FormatError]:
        for node in nodes[invalid][:1]:
            found = "ctx={}, n_down={}, down={}".format(*tree[node].tolist())
            yield mdef.error("cd_tree", node, expected=expected, found=found)

    nodes = np.arange(min(len(POSITIONS), len(tree)))
    keys = np.zeros(len(nodes), np.intp)
    for level, size in zip(LEVELS, level_sizes(n_ciphone), strict=True):
        context, n_down, down = (
            tree[column][nodes].astype(np.intp) for column in ("ctx", "n_down", "down")
        )
        keys = keys * size + context
        stray = (context < 0) | (context >= size)
        if (repeat := first_repeat(keys)) is not None:
            stray[repeat] = True
        yield from first(stray, nodes, f"a {level} below {size} that no sibling has")
        if level == LEVELS[-1]:
            break
        broken = np.where(n_down > 0, (down < 0) | (down + n_down > len(tree)), n_down < 0)
        yield from first(broken, nodes, f"children among the {len(tree):,} nodes")
        yield from first((n_down == 0) & (down != -1), nodes, f"no phone at the {level} level")
        n_down[stray | broken] = 0
        if n_down.sum() > len(tree):
            yield mdef.error("cd_tree", problem=f"nodes of the {level} level share children")
            return
        nodes, keys = ranges(down, n_down), np.repeat(keys, n_down)

    phone_keys = triphone_keys(np.asarray(mdef.phone), n_ciphone)
    valid = (n_down == 0) & (down >= n_ciphone) & (down < mdef.n_phone)
    valid[valid] = phone_keys[down[valid]] == keys[valid]
    empty = (n_down == 0) & (down == -1)
    yield from first(~(valid | empty), nodes, "a leaf with the id of the triphone that it spells")
    lost = n_ciphone + np.flatnonzero(
        np.bincount(down[valid], minlength=mdef.n_phone)[n_ciphone:] == 0
    )
    if lost.size:
        yield mdef.error(
            "phone", lost[0], problem=f"the tree misses {lost.size:,} triphones, this one first"
        )
