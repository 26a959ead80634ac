"""The model definition: phones, triphones and their senones."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import (
    chosen_form,
    open_source,
    read_layout,
    read_only,
    reopen_call,
)
from laymap.formats.sphinx.lookup import Finder, Triphones
from laymap.formats.sphinx.mdef_binary import MAGICS, BinaryMdef
from laymap.formats.sphinx.mdef_text import TextMdef, TextTables
from laymap.formats.sphinx.mdef_writing import as_binary, as_text, name_order_problems
from laymap.formats.sphinx.names import Names
from laymap.formats.sphinx.phones import Phones, Tables
from laymap.formats.sphinx.senones import Senones, VaryingSenones, senone_maps
from laymap.formats.sphinx.tree import tree_problems
from laymap.layout import ByteOrder, LazyArray, Opened, checked_ids, save
from laymap.storage import Source, StrPath
from laymap.storage.lazy import cached_property

_FORMS = {"text": "txt|text", "binary": "bin|binary"}


class Triphone(NamedTuple):
    """A phone's parts, as ids. A base phone has -1 for all but `base`."""

    base: Any
    left: Any
    right: Any
    position: Any


Name: TypeAlias = int | str | np.integer[Any]
"""A phone or a word position, by name or by id."""


class Mdef(Opened):
    """An opened model definition, binary or text. The counts have upstream's names."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.is_text = source.read(0, 4) not in MAGICS
        stored = read_layout(TextMdef, source) if self.is_text else read_layout(BinaryMdef, source)
        super().__init__(reopen_call(open_mdef, source), [stored])
        tables = TextTables(stored) if isinstance(stored, TextMdef) else stored
        self.stored: Tables = tables
        """The tables under upstream's names, unchecked: views, if the file is binary."""
        self.ciname = tables.ciname
        self.n_ciphone = tables.n_ciphone
        self.n_phone = tables.n_phone
        self.n_emit_state = tables.n_emit_state
        """The states of each phone, or 0 if that varies."""
        self.n_ci_sen = tables.n_ci_sen
        self.n_sen = tables.n_sen
        self.n_tmat = tables.n_tmat

    @cached_property
    def _phones(self) -> Phones:
        return Phones(self.stored)

    @cached_property
    def _names(self) -> Names:
        return Names(self.ciname, "base phone")

    @cached_property
    def _triphones(self) -> Triphones:
        return Triphones(self._phones, self._names)

    @cached_property
    def _exact(self) -> Finder:
        return self._triphones.finder(nearest=False)

    @cached_property
    def _nearest(self) -> Finder:
        return self._triphones.finder(nearest=True)

    @cached_property
    def _senone_maps(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return senone_maps(self._phones)

    @property
    def n_sseq(self) -> int:
        """The number of distinct senone sequences."""
        return self.stored.n_sseq

    @property
    def sil(self) -> int:
        """The id of the base phone `SIL`, or -1."""
        return self._phones.sil

    @property
    def fillers(self) -> NDArray[np.bool_]:
        """For each base phone, whether it is silence or noise."""
        return read_only(self._phones.fillers)

    @property
    def cd2cisen(self) -> NDArray[np.signedinteger]:
        """For each senone, its base phone's senone at the same state; -1 if it has none."""
        return self._senone_maps[0]

    @property
    def sen2cimap(self) -> NDArray[np.signedinteger]:
        """For each senone, its base phone; -1 if no phone uses it."""
        return self._senone_maps[1]

    @cached_property
    def senones(self) -> LazyArray:
        """`senones[phone_ids]` gives senone sequences; a list of them where state counts vary."""
        return (Senones if self.n_emit_state else VaryingSenones)(self._phones)

    @overload
    def ciphone_id(self, phones: Name) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def ciphone_id(self, phones: ArrayLike) -> NDArray[np.signedinteger]: ...
    def ciphone_id(self, phones: Any) -> Any:
        """The ids of base phones, by exact name or else by the one name that differs in case.

        Args:
            phones: A name or an id, or an array of them.
        """
        return _plain(checked_ids(self._names.ids(phones), self.n_ciphone, "base phone"))

    @overload
    def phone_id(  # type: ignore[overload-overlap]
        self, base: Name, left: Name | None, right: Name | None, position: Name
    ) -> int: ...
    @overload
    def phone_id(
        self, base: ArrayLike, left: ArrayLike | None, right: ArrayLike | None, position: ArrayLike
    ) -> NDArray[np.signedinteger]: ...
    def phone_id(self, base: Any, left: Any, right: Any, position: Any) -> Any:
        """The id of a triphone, or -1. Takes names or ids, as scalars or as broadcast arrays.

        Args:
            base: The base phone.
            left: Its left context. As in the decoder, a filler counts as silence, and -1 or None
                asks for the base phone.
            right: Its right context, likewise.
            position: The place in the word: a letter of "ibes", or its index.

        Returns:
            An integer if all arguments are scalars, or else an array.
        """
        return self._exact(base, left, right, position)

    @overload
    def nearest_phone_id(  # type: ignore[overload-overlap]
        self, base: Name, left: Name | None, right: Name | None, position: Name
    ) -> int: ...
    @overload
    def nearest_phone_id(
        self, base: ArrayLike, left: ArrayLike | None, right: ArrayLike | None, position: ArrayLike
    ) -> NDArray[np.signedinteger]: ...
    def nearest_phone_id(self, base: Any, left: Any, right: Any, position: Any) -> Any:
        """Like `phone_id`, but backs off as the decoder does, at last to the base phone.

        Args:
            base: As for `phone_id`, and so are `left`, `right` and `position`.
        """
        return self._nearest(base, left, right, position)

    def triphone(self, phone_ids: ArrayLike) -> Triphone:
        """The base, left, right and position of phones: the reverse of `phone_id`.

        Args:
            phone_ids: An id, ids, a slice or a mask.
        """
        ids = checked_ids(phone_ids, self.n_phone, "phone id")
        return Triphone(*(_plain(self._phones.context(level, ids)) for level in Triphone._fields))

    def tmat_id(self, phone_ids: ArrayLike) -> Any:
        """The index of each phone's transition matrix.

        Args:
            phone_ids: An id, ids, a slice or a mask.
        """
        return _plain(self._phones.column("tmat", checked_ids(phone_ids, self.n_phone, "phone id")))

    def sseq_id(self, phone_ids: ArrayLike) -> Any:
        """The index of each phone's senone sequence; phones with equal senones share one.

        Args:
            phone_ids: An id, ids, a slice or a mask.
        """
        return _plain(self._phones.column("ssid", checked_ids(phone_ids, self.n_phone, "phone id")))

    def save(self, path: StrPath, text: bool = False, *, byte_order: str = "little") -> None:
        """Write the model definition atomically.

        Args:
            path: The new file.
            text: True writes the text form, and False the binary one.
            byte_order: Of the binary form: "little" or "big".
        """
        phones = self._phones
        save(path, as_text(phones) if text else as_binary(phones, ByteOrder(byte_order)))

    def convert(
        self, target: StrPath, *, to: str | None = None, byte_order: str | None = None
    ) -> None:
        """Write the model definition in either form.

        Args:
            target: The new file.
            to: "text" or "binary". By default the target's name tells, or else it is the other
                form.
            byte_order: Of the binary form: "little" (the default) or "big".
        """
        other = "binary" if self.is_text or byte_order else "text"
        text = chosen_form(target, to, _FORMS, other) == "text"
        if text and byte_order:
            raise ValueError("a text mdef has no byte order")
        self.save(target, text, byte_order=byte_order or "little")

    def summary(self) -> dict[str, Any]:
        return {
            "base phones": self.n_ciphone,
            "triphones": self.n_phone - self.n_ciphone,
            "states per phone": self.n_emit_state or "varies",
            "senones": self.n_sen,
            "transition matrices": self.n_tmat,
        }

    def problems(self) -> Iterator[FormatError]:
        yield from name_order_problems(self.stored)
        bad_ids = []
        if isinstance(self.stored, BinaryMdef):
            yield from (bad_ids := list(self._phones.problems()))
            yield from tree_problems(self.stored)
        # The rest of a text was verified as it was parsed.
        elif (n_state := self.n_ciphone * self.n_emit_state) not in (0, self.n_ci_sen):
            expected = f"{n_state}, one for each state of each base phone"
            yield self.stored.error("n_tied_ci_state", expected=expected, found=self.n_ci_sen)
        if not bad_ids:
            # Cross-phone trees share the senones of triphones, but never a base phone's own.
            hint = "it is a context-independent senone: are the sequence ids damaged?"
            yield from self._phones.sharing_problems(self.sen2cimap, self.n_ci_sen, hint)

    def tying_problems(self) -> Iterator[FormatError]:
        """What `problems` allows but a phonetically tied model cannot: any shared senone."""
        if not any(self.problems()):
            hint = "a phonetically tied model scores a senone with one base phone's codebook"
            yield from self._phones.sharing_problems(self.sen2cimap, self.n_sen, hint)

    def __repr__(self) -> str:
        return (
            f"<Mdef {self.path!r}: {self.n_ciphone:,} base phones, "
            f"{self.n_phone - self.n_ciphone:,} triphones, {self.n_sen:,} senones>"
        )


def _plain(ids: NDArray[Any]) -> Any:
    return ids if ids.ndim else int(ids)


def open_mdef(path: StrPath, *, mmap: bool = True, writable: bool = False) -> Mdef:
    """Open a model definition. A binary one is mapped; a text one is parsed.

    Args:
        path: The file.
        mmap: False reads it into memory instead of mapping it.
        writable: True gives copy-on-write views; the file never changes.

    Returns:
        The phones, triphones and senones.

    Raises:
        FormatError: The file is damaged or of another kind.

    Example:
        >>> import pocketsphinx
        >>> from laymap.formats import sphinx
        >>> mdef = sphinx.open_mdef(pocketsphinx.get_model_path("en-us/en-us/mdef"))
        >>> mdef.senones[mdef.phone_id("AA", "P", "IY", "b")].shape
        (3,)
    """
    return Mdef(open_source(path, mmap=mmap, writable=writable))
