"""What a format tells the record engine: where its records lie, and what their bytes mean."""

import abc
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, cast

from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.layout import Framing
from laymap.storage import Bytes, Source, StrPath

if TYPE_CHECKING:
    from laymap.records.recordset import RecordSet

Item = TypeVar("Item")


class ShardPaths(NamedTuple):
    """The files that are indexed together: as a rule one, perhaps with an index beside it."""

    files: Sequence[StrPath]
    sidecar: StrPath | None = None


class Shard(NamedTuple):
    """`ShardPaths`, opened. Sources are mapped, or positioned if `mmap=False`."""

    files: Sequence[Source]
    sidecar: Source | None

    @property
    def file(self) -> Source:
        """The first data file, which is usually the only one."""
        return self.files[0]


class Fields(NamedTuple):
    """The named parts of some records, one record's after another's."""

    counts: ArrayLike
    """How many each record has."""
    names: Sequence[str]
    offsets: ArrayLike
    sizes: ArrayLike


class Entries(NamedTuple):
    """Where some records lie, and what else is known of each; every member has one value for each.

    The engine checks that each record lies inside its file.
    """

    offsets: ArrayLike
    sizes: ArrayLike | None = None
    """In bytes. None is for a container with a `frame_reader`."""
    keys: NDArray[Any] | Sequence[str] | Sequence[bytes] | None = None
    """An integer array, or strings. By default a record's key is its position in the set."""
    columns: Mapping[str, ArrayLike] = {}
    """Integers that fit int64, for each name in `Container.columns`."""
    files: ArrayLike | None = None
    """Which of the shard's files holds each record, if it has several."""
    fields: Fields | None = None
    """With these, a record's payload is a dict of name to view."""
    classes: Sequence[str] | None = None
    """With these, items are pairs of an item and a label: its class's place in sorted order."""


class FrameReader(Protocol):
    """Reads one file of a container whose index gives no sizes, since each frame holds its own."""

    @property
    def framing(self) -> Framing:
        """The usual frame, whose payload is its field `data`. The engine reads those itself."""

    def payload(self, offset: int) -> Bytes:
        """The payload of any record; a damaged one is a `FormatError`.

        Args:
            offset: Where the record's first frame starts in the file.
        """


class Container(abc.ABC, Generic[Item]):
    """A format of record sets. Subclass it, define `entries`, and pass an instance to `open_set`.

    An instance holds only its options, and is pickled with the set.
    """

    name: ClassVar[str]
    """Names its indexes in the cache."""
    version: ClassVar[int] = 1
    """Raise it whenever `entries` changes, so that no old index is used."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """Of the data files, in lower case: they choose a folder's files."""
    sidecar_suffixes: ClassVar[tuple[str, ...]] = ()
    """Of the files that a glob passes over."""
    columns: ClassVar[tuple[str, ...]] = ()
    """Integers that the index keeps for `decode`. One named "size" gives `RecordSet.sizes`."""
    gives_bytes: ClassVar[bool] = False
    """Whether `decode` still gives uint8 arrays, as one that verifies or decompresses does."""
    is_text: ClassVar[bool] = False
    """Whether errors name a record's line."""
    ragged: ClassVar[bool | Collection[str]] = False
    """Whether items, or which of their fields, vary in length."""

    @property
    def index_options(self) -> object:
        """What shapes the index and is part of its key. By default, the class and all options."""
        return type(self).__qualname__, self.__getstate__()

    @property
    def text_keys(self) -> bool:
        """Whether integer keys are given as strings too."""
        return False

    def shard(self, path: StrPath) -> ShardPaths:
        """The files behind a path that the user named. Override it to add a sidecar.

        Args:
            path: One data file, after folders and globs are expanded.
        """
        return ShardPaths([path])

    @abc.abstractmethod
    def entries(self, shard: Shard) -> Iterable[Entries]:
        """List a shard's records in order, in runs of any length. The result is cached.

        Args:
            shard: Its opened files.

        Raises:
            FormatError: The shard is damaged. The engine adds the file and, if the error has an
                offset and its field is "record" or None, the number of the next record.
        """

    def indexing_bytes(self, shard: Shard) -> int:
        """How much `entries` has to read. An index of less than 1 MiB of that is not cached.

        Args:
            shard: The file to index, and its sidecar.
        """
        return shard.sidecar.size if shard.sidecar else shard.file.size

    def decode(self, payload: Any, *columns: int) -> Item:
        """Make an item from a record's uint8 view and its `columns`. By default it is that view.

        Args:
            payload: A uint8 view, or a dict of them if the entries have `fields`.
            *columns: The record's value for each name in `columns`.

        Raises:
            FormatError: The record is damaged. The engine adds its file and position, and
                counts the error's offset from the record's start.
        """
        return cast(Item, payload)

    def decode_batch(self, payloads: list[Any], *columns: list[int]) -> list[Item]:
        """`decode` for many records. Override it only if that can be done faster at once.

        Args:
            payloads: One for each record.
            *columns: For each name in `columns`, a list of the records' values.
        """
        return list(map(self.decode, payloads, *columns))

    @property
    def decodes(self) -> bool:
        """False if items are the payloads themselves, which spares a call for each."""
        return type(self).decode is not Container.decode

    @property
    def gives_views(self) -> bool:
        """Whether items take so little time and memory that many batches are best read at once."""
        return not self.decodes

    def frame_reader(self, file: Source) -> FrameReader | None:
        """The reader of one file, for a container whose `entries` give no sizes.

        Args:
            file: One of the data files.
        """
        return None

    def summary(self, records: "RecordSet[Item]") -> dict[str, Any]:
        """Facts to add to those of `laymap info`, as JSON values.

        Args:
            records: The opened set.
        """
        return {}

    def problems(self, records: "RecordSet[Item]") -> Iterator[FormatError]:
        """What `laymap.check` reports besides the records that cannot be read.

        Args:
            records: The opened set.
        """
        return iter(())
