"""What must be true of an HDF5 file from elsewhere before any of it is read."""

from __future__ import annotations

from collections.abc import Iterator

import h5py

_OWN_FILTERS = {
    *(h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32),
    h5py.h5z.FILTER_LZF,  # it comes with h5py, and AnnData offers it
}
"""The HDF5 filters that need no plug-in."""

DEEPEST = 8
"""How deeply a file's groups may be nested."""


def datasets(node: h5py.Group | h5py.Dataset, depth: int = 0) -> Iterator[h5py.Dataset]:
    """Yield every array at or below an HDF5 node, checking that each is safe to read.

    It raises OSError for a link, an array that lies in another file or needs a plug-in, and groups
    that are nested too deeply. ``depth`` counts the groups entered so far.
    """
    if isinstance(node, h5py.Dataset):
        layout = node.id.get_create_plist()
        filters = {layout.get_filter(i)[0] for i in range(layout.get_nfilters())}
        if node.external or node.is_virtual or filters - _OWN_FILTERS:
            raise OSError(f"{node.name} needs another file, or a plug-in")
        yield node
    elif depth > DEEPEST:
        raise OSError("its groups are nested too deeply")
    elif isinstance(node, h5py.Group):
        for name in node:
            yield from datasets(member(node, name), depth + 1)


def member(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
    """The array or group of this name in an HDF5 group. A link to elsewhere raises OSError."""
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise OSError(f"{name} is a link")
    return group[name]
