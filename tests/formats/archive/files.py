"""Archives, written by the standard library."""

import io
import tarfile
import zipfile


def member(name, data=b"", **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info, data


def link(name, target, kind=tarfile.SYMTYPE):
    return member(name, type=kind, linkname=target)


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """Members are pairs of a name, or a `TarInfo`, and data. There are only two end blocks."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as out:
        for info, data in members:
            out.addfile(member(info, data)[0] if isinstance(info, str) else info, io.BytesIO(data))
        size = out.offset
    return file.getvalue()[: size + 1024]


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    path.write_bytes(tar_bytes(members, format))
    return path


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as out:
        for name, data in members:
            out.writestr(name, data)
    return path


def items(records):
    return list(zip(records.keys.tolist(), map(bytes, records), strict=True))


def samples(records):
    fields = ({name: bytes(view) for name, view in sample.items()} for sample in records)
    return list(zip(records.keys.tolist(), fields, strict=True))
