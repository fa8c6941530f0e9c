"""One thread of the storm. It sends bursts of jobs, each under a new lease, and disturbs them."""

import time
from collections import Counter
from contextlib import suppress
from random import Random

import grpc
from loopback_proxy import DOWN, UP, LoopbackProxy
from open_pipeline import OpenPipeline
from programs import expecting, leased, program
from protocol import message_class, path_of
from refusals import details_of
from rpc_client import OpenUpload, RpcClient, chunks, header
from storm_jobs import (
    BUSY,
    CANCELLED,
    LATE,
    LEASE_GONE,
    OK,
    ROW,
    UNKNOWN,
    UPLOAD_ID,
    UPLOADED,
    Job,
    JobMaker,
)
from tensors import type_of

BROKEN = (grpc.StatusCode.CANCELLED, grpc.StatusCode.UNAVAILABLE)


def duration(seconds):
    return {"nanos": int(seconds * 1e9)}


def outcome_of_reply(reply):
    return reply.error.reason or OK


def outcome_of_record(info):
    states = info.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number
    # One whose input was cancelled has failed, with that reason.
    expected = {"": ["SUCCEEDED"], CANCELLED: ["CANCELLED", "FAILED"]}
    state = states[info.state].name.removeprefix("JOB_STATE_")
    assert state in expected.get(info.error.reason, ["FAILED"]), info
    return info.error.reason or OK


def read_all(client, refs, timeouts):
    """The replies to jobs that each read one tensor."""
    pipeline = OpenPipeline(client)
    jobs = [
        {"tag": tag, "execute": {"program": program([expecting(ref, ROW)])}, "timeout": timeout}
        for tag, (ref, timeout) in enumerate(zip(refs, timeouts, strict=True))
    ]
    tags = pipeline.send_request(message_class("PipelineRequest")(jobs=jobs))
    pipeline.finish()
    return pipeline.replies(tags)


class StormUser:
    def __init__(self, server, token, residents, seed):
        self._server, self._token, self._residents = server, token, residents
        self._random = Random(seed)
        self.counts = Counter()
        self.name_writers, self.submitted = [], []

    def run(self, jobs):
        """Goes on until it has disturbed that many."""
        ways = [self._pipeline, self._broken_pipeline, self._unary, self._submit]
        with self._server.connect(token=self._token) as self._client:
            while self.counts["disturbed"] < jobs:
                self._burst(*self._random.choices(ways, [5, 2, 2, 2]))

    def _burst(self, way):
        self._lease = self._client.open_lease(ttl={"seconds": 600})
        self._lease_is_open, self._jobs = True, []
        self._upload = self._start_upload()
        self._maker = JobMaker(self._random, self._residents, self._lease, self._upload)
        way()
        assert not self._upload or self._upload.outcome
        if self._lease_is_open:
            self._check_leased_ids()
            self._client.call("CloseLease", lease=self._lease)
        for job in self._jobs:
            job.check_outcome()
            self.counts.update([(way.__name__[1:], job.outcome), (job.kind, job.outcome)])
            self.counts["disturbed"] += bool(job.excuses & {CANCELLED, LATE})
        self.name_writers += [job for job in self._jobs if job.names]

    def _moment(self):
        """Seconds, evenly spread in magnitude so as to suit any speed of server."""
        return 10 ** self._random.uniform(-5, -1.3)

    def _dawdle(self):
        time.sleep(self._moment() / 10)

    def _add(self, job):
        self._jobs.append(job)
        return job

    def _start_upload(self):
        if self._random.random() < 0.3:
            return None
        self._stream = OpenUpload(self._client)
        ref, shard = leased(self._lease, UPLOAD_ID), self._random.random() < 0.3
        messages = [header(ref, type_of(UPLOADED), shard=shard)]
        messages += chunks(UPLOADED.tobytes(), chunk_bytes=UPLOADED.nbytes // 2)
        sent = self._random.randrange(len(messages))
        self._stream.send(*messages[:sent])
        self._rest_of_upload = messages[sent:]
        return Job(UPLOAD_ID, "upload", None, UPLOADED)

    def _end_upload(self):
        """Finishes it, or else closes the lease under it and under every job that uses that."""
        if not self._upload or self._upload.outcome:
            return
        if self._random.random() < 0.2:
            self._client.call("CloseLease", lease=self._lease)
            self._stream.call.cancel()
            self._lease_is_open, self._upload.outcome = False, LEASE_GONE
            self._upload.excuses.add("SIZE_MISMATCH")  # It has ended early.
            for job in self._jobs:
                job.excuses |= {LEASE_GONE} if job.keeps else set()
        else:
            self._stream.send(*self._rest_of_upload)
            assert self._stream.finish().complete
            self._upload.outcome = OK

    def _check_leased_ids(self):
        jobs = [job for job in self._jobs if job.writes_id]
        # A job whose call ended first may never have arrived.
        timeouts = [duration(0.01) if job.outcome == UNKNOWN else None for job in jobs]
        refs = [leased(self._lease, job.number) for job in jobs]
        for job, reply in zip(jobs, read_all(self._client, refs, timeouts), strict=True):
            found = outcome_of_reply(reply)
            if found == OK:
                job.check_bytes(reply.execute.results[0].data.raw)
            if job.outcome != UNKNOWN:
                assert found == job.outcome, f"the id of {job} holds {found}"
            elif found == OK:
                job.outcome = OK  # So its names must be there too.

    def _messages(self):
        """Most jobs get a timeout or a later cancel. The rest must come to no harm."""
        random, doomed = self._random, set()
        for left in reversed(range(random.randint(2, 8))):
            cancels = {number for number in doomed if left == 0 or random.random() < 0.7}
            doomed -= cancels
            message = message_class("PipelineRequest")(cancel=sorted(cancels))
            for _ in range(random.choice([1, 10, 80, 250]) if left else 0):
                job, fate = self._add(self._maker.any_job()), random.random()
                entry = message.jobs.add(tag=job.number)
                entry.execute.program.CopyFrom(job.program)
                if fate < 0.5:
                    job.excuses.add(LATE)
                    entry.timeout.nanos = int(self._moment() * 1e9)
                if 0.4 < fate < 0.9:
                    job.excuses.add(CANCELLED)
                    doomed.add(job.number)
            yield message

    def _flood(self, pipeline):
        for message in list(self._messages()):
            pipeline.send_request(message)
            if self._random.random() < 0.3:
                self._dawdle()
            if self._random.random() < 0.1:
                self._end_upload()

    def _note_replies(self, pipeline):
        for job in self._jobs:
            if reply := pipeline.answered.get(job.number):
                job.end(outcome_of_reply(reply), reply.execute.results)
                self.counts["merged"] += reply.execute.report.merged_jobs > 1
            else:
                job.end(UNKNOWN)

    def _pipeline(self):
        pipeline = OpenPipeline(self._client)
        self._flood(pipeline)
        self._dawdle()
        self._end_upload()
        pipeline.finish()
        self._note_replies(pipeline)

    def _broken_pipeline(self):
        """The call is cancelled, or its connection is closed, or cut in the middle of a message."""
        random = self._random
        with (
            LoopbackProxy(self._server.address) as proxy,
            RpcClient(proxy.address, token=self._token) as client,
        ):
            client.status()
            way = random.choice([UP, DOWN])
            proxy.cut(way, proxy.bytes[way] + random.randrange(40_000))
            pipeline = OpenPipeline(client)
            self._flood(pipeline)
            with suppress(grpc.RpcError):
                if first := [job.number for job in self._jobs if not job.keeps][:1]:
                    pipeline.replies(first)
            self._dawdle()
            random.choice([pipeline.call.cancel, client.channel.close])()
        assert pipeline.call.code() in BROKEN, pipeline.call.details()
        for job in self._jobs:
            job.excuses |= set() if job.number in pipeline.answered else {CANCELLED}
        self._note_replies(pipeline)
        self._end_upload()

    def _unary(self):
        """Each call runs out of time, or is cancelled, or is there when the connection closes."""
        random, calls = self._random, []
        with self._server.connect(token=self._token) as client:
            client.status()
            execute = client.channel.unary_unary(path_of("Execute"))
            for _ in range(random.randint(1, 24)):
                job = self._add(self._maker.any_job())
                job.excuses |= {CANCELLED, LATE, BUSY}
                timeout = self._moment() if random.random() < 0.5 else 60
                request = message_class("ExecuteRequest")(program=job.program).SerializeToString()
                calls.append(execute.future(request, timeout=timeout, metadata=client.metadata))
                if random.random() < 0.3:
                    random.choice(calls).cancel()
            time.sleep(self._moment())
        for job, call in zip(self._jobs, calls, strict=True):
            if call.code() == grpc.StatusCode.OK:
                job.end(OK, message_class("ExecuteResponse").FromString(call.result()).results)
            elif "telemat-error-bin" in dict(call.trailing_metadata() or ()):
                job.end(details_of(call).reason)
            else:
                assert call.code() in (*BROKEN, grpc.StatusCode.DEADLINE_EXCEEDED), call.details()
                job.end(UNKNOWN)
        self._end_upload()

    def _submit(self):
        random, call, answers = self._random, self._client.call, []
        for _ in range(random.randint(1, 24)):
            job, fields = self._add(self._maker.keeping_job()), {}
            job.excuses.add(BUSY)
            if random.random() < 0.5:
                job.excuses.add(LATE)
                fields["timeout"] = duration(self._moment())
            try:
                call("SubmitJob", program=job.program, id=str(job.number), **fields)
                self.submitted.append(job)
            except grpc.RpcError as refusal:
                job.end(details_of(refusal).reason)
            victim = random.choice(self._jobs[-3:])
            if random.random() < 0.6 and not victim.outcome:
                victim.excuses.add(CANCELLED)
                answers.append((victim, call("CancelJob", id=str(victim.number)).job))
        self._end_upload()
        for job in self._jobs:
            if not job.outcome:
                job.end(outcome_of_record(call("WaitJob", id=str(job.number)).job))
        for job, info in answers:
            assert outcome_of_record(info) == job.outcome, f"{job} had ended as {info}"
