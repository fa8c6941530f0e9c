"""The storm's jobs. No two have the same answer, so one that gets another's is caught."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from programs import add_node, expecting, leased, matmul_node, named, program, reduce_node, split
from protocol import message_class

ROW = np.arange(8, dtype=np.int32)
UPLOADED = ROW * 3 + 1
UPLOAD_ID = 0
LONG_SIDE = 1792

OK, CANCELLED, LATE, BUSY, LEASE_GONE = "OK", "CANCELLED", "DEADLINE_EXCEEDED", "BUSY", "LEASE_GONE"
UNKNOWN = "UNKNOWN"  # Its call ended first, so it may have written all of its outputs or none.

_numbers = itertools.count(1)


class RowTemplate:
    """Programs that differ in one inline row. Building each from its fields is far slower."""

    MARK = np.full_like(ROW, 0x7A7A7A7A)

    def __init__(self, fields):
        whole = message_class("Program")(**fields).SerializeToString()
        self._before, self._after = whole.split(self.MARK.tobytes())

    def of(self, row):
        return message_class("Program").FromString(self._before + row.tobytes() + self._after)


@dataclass(eq=False, repr=False)
class Job:
    number: int  # Also its tag, its id, and the id of any leased output.
    kind: str
    program: object  # A Program message.
    answer: np.ndarray
    source: "Job | None" = None  # The job whose output it reads.
    names: tuple = ()
    excuses: set = field(default_factory=set)  # The reasons for which it may fail.
    outcome: str | None = None

    @property
    def keeps(self):
        return self.kind in ("link", "after upload", "names")

    @property
    def writes_id(self):
        return self.keeps and len(self.program.outputs) > len(self.names)

    def may_fail_with(self, reason):
        return reason in self.excuses or (self.source and self.source.may_fail_with(reason))

    def end(self, outcome, results=()):
        assert self.outcome is None, f"{self} has ended a second time, with {outcome}"
        self.outcome = outcome
        if outcome == OK and not self.keeps:
            (result,) = results
            self.check_bytes(result.data.raw)

    def check_bytes(self, raw):
        assert raw == self.answer.tobytes(), f"{self} gave {np.frombuffer(raw, self.answer.dtype)}"

    def check_outcome(self):
        assert self.outcome in (OK, UNKNOWN) or self.may_fail_with(self.outcome), str(self)
        if self.source and self.outcome == OK:
            assert self.source.outcome in (OK, UNKNOWN), f"{self} has read from {self.source}"

    def __repr__(self):
        return f"job {self.number} ({self.kind}, {self.outcome}, excused by {self.excuses})"


class Residents:
    """A tenant's named tensors. Every tenant has the same names, with other values."""

    def __init__(self, client, seed):
        random = np.random.default_rng(seed)
        self.table = random.integers(-9, 9, (ROW.size, ROW.size), np.int32)
        client.put("table", self.table)
        self.sums = RowTemplate(program([RowTemplate.MARK, ROW], [add_node(0, 1)]))
        query = program([RowTemplate.MARK[None], named("table")], [matmul_node(0, 1)])
        self.queries = RowTemplate(query | {"batchable": True})
        order = random.permutation(LONG_SIDE)
        self.permuted_twice = order[order]
        equal = {"operands": [0, 1], "elementwise": "ELEMENTWISE_OP_EQUAL"}
        cast = {"operands": [2], "cast": {"dtype": "DTYPE_FLOAT32"}}
        inputs = [order[:, None], np.arange(LONG_SIDE)]
        client.execute(inputs, [equal, cast], [(3, named("permutation"))])

    def long_job(self):
        """A product that takes more than one slice on the CPU."""
        number = next(_numbers)
        nodes = [matmul_node(0, 0), reduce_node("argmax", 2, axes=[1]), add_node(3, 1)]
        made = message_class("Program")(**program([named("permutation"), number], nodes))
        return Job(number, "long", made, self.permuted_twice + number)


class JobMaker:
    """Makes the jobs of one lease."""

    def __init__(self, random, residents, lease, upload):
        """`upload` is a Job that stands for the upload of UPLOAD_ID, or None."""
        self._random, self._residents, self._lease, self._upload = random, residents, lease, upload
        self._last = None

    def any_job(self):
        draw = self._random.random()
        if draw < 0.0002:
            return self._residents.long_job()
        return self._small_job() if draw < 0.88 else self.keeping_job()

    def _small_job(self):
        """One of two programs, which the server merges."""
        number = next(_numbers)
        row = ROW + number
        if self._random.random() < 0.5:
            return Job(number, "sum", self._residents.sums.of(row), row + ROW)
        return Job(number, "query", self._residents.queries.of(row), row @ self._residents.table)

    def keeping_job(self):
        """It adds to a row that is inline, being uploaded, or the last such job's result."""
        random, number = self._random, next(_numbers)
        source = random.choice([None, self._upload, self._last])
        start = expecting(leased(self._lease, source.number), ROW) if source else ROW
        kind = "after upload" if source and source is self._upload else "link"
        own = leased(self._lease, number)
        places, names = [split(own) if random.random() < 0.1 else own], ()
        if random.random() < 0.1:
            kind, names = "names", (f"a{number}", f"b{number}")
            durable = random.random() < 0.1
            writes = [named(name, if_generation=0, durable=durable) for name in names]
            # With no leased output, it is dropped as soon as its pipeline breaks.
            places = writes + places if random.random() < 0.5 else writes
        made = program([start, ROW + number], [add_node(0, 1)], [(2, place) for place in places])
        made = message_class("Program")(**made, priority=random.choice([0, 0, -1, 1]))
        answer = (source.answer if source else ROW) + ROW + number
        job = Job(number, kind, made, answer, source, names)
        if job.writes_id:
            self._last = job
        return job
