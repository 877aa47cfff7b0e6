"""Files that are no logs, or none that can be read, each named for what it is."""

from __future__ import annotations

import re
from collections.abc import Collection

from .sheets import NotALogError

_GIVE_LOG = "give the log that it was made from"
_EXPORT = "export the log from that program as CSV"
_UNPACK = "unpack it and give the folder, or pack it as zip"
_SAVE = "save it as .xlsx or CSV"

# By the first bytes.
_SIGNATURES = {
    rb"%PDF-": f"a PDF; {_GIVE_LOG}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0": f"a picture; {_GIVE_LOG}",
    rb"II[*+]\0|MM\0[*+]": f"a TIFF picture or map; {_GIVE_LOG}",
    rb"<VRTDataset": f"a virtual raster; {_GIVE_LOG}",
    rb"\0...ftyp|RIFF....(AVI |WAVE)|\x1aE\xdf\xa3": "a photo, video or recording; give a log",
    rb"\xd0\xcf\x11\xe0": f"an .xls or password-protected workbook, or another old Office file; {_SAVE}",
    rb"7z\xbc\xaf": f"a 7z archive; {_UNPACK}",
    rb"Rar!\x1a": f"a RAR archive; {_UNPACK}",
    rb".{257}ustar[\0 ]": f"a tar archive; {_UNPACK}",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "packed with bzip2, xz or zstd; unpack it, or use gzip",
    rb"\x89HDF|CDF[\x01\x02\x05]": "a fastchan database or another NetCDF or HDF5 file; open a database with "
    "`fastchan query`, or name it *.nc for `fastchan map`",
    rb"\x93NUMPY|MATLAB \d": "a NumPy or MATLAB array; save positions and levels as CSV",
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\n\r\r\n.\0\0\0": "a packet capture; export positions and levels as CSV",
    rb"\{\\rtf": f"a text document; {_GIVE_LOG}",
}
# Those that have no signature to go by.
_SUFFIXES = {
    (".trp",): f"a TEMS recording; {_EXPORT}",
    (".nmf", ".nmfs"): f"a Nemo recording; {_EXPORT}",
    (".qmdl", ".qmdl2", ".dlf", ".isf"): "a Qualcomm diagnostic log; decode it, and export the measurements as CSV",
    (".tar.gz", ".tgz"): f"a tar archive; {_UNPACK}",
    (".shx", ".dbf", ".prj", ".cpg"): "a part of a shapefile or a dBase table; give the .shp file, or export CSV",
    (".npz",): "a NumPy archive; save positions and levels as CSV",
}
# Zip files, by a member.
_PACKAGES = {
    "xl/workbook.bin": f"an .xlsb workbook; {_SAVE}",
    "META-INF/manifest.xml": f"an OpenDocument file; {_SAVE}",
    "Index/Document.iwa": f"a Numbers or Pages file; {_SAVE}",
    "word/document.xml": f"a Word document; {_GIVE_LOG}",
    "ppt/presentation.xml": f"a PowerPoint file; {_GIVE_LOG}",
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")
_BINARY_SHARE = 0.04  # random bytes have twice this share of those control codes, and text has none


def refuse_foreign(name: str, head: bytes) -> None:
    for signature, what in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise NotALogError(f"this is {what}")
    for suffixes, what in _SUFFIXES.items():
        if name.lower().endswith(suffixes):
            raise NotALogError(f"this is {what}")


def refuse_package(members: Collection[str]) -> None:
    for member, what in _PACKAGES.items():
        if member in members:
            raise NotALogError(f"this is {what}")


def refuse_binary(head: bytes) -> None:
    # In UTF-16, the letters of other scripts have such bytes too.
    if not head.startswith((b"\xff\xfe", b"\xfe\xff")) and len(_CONTROL.findall(head)) > _BINARY_SHARE * len(head):
        raise NotALogError("this is a binary file of an unknown kind; export the log as CSV")
