"""Named tensors: generations, conditional writes, snapshots and listing."""

import numpy as np
import pytest
from programs import add_node, expecting, leased, named, operand, program
from reference import assert_same
from refusals import assert_refusal, refused
from tensors import MIB, from_data
from waiting import in_parallel, wait_for

X = np.arange(6, dtype=np.int32).reshape(2, 3)


@pytest.mark.parametrize("name", ["x", "layer 1/weights.v2", "行列", "é" * 100], ids=range(4))
def test_a_name_from_write_to_delete(client, name):
    generation = client.put(name, X)
    info = client.info(named(name))
    assert (info.name, info.generation, info.size_bytes) == (name, generation, X.nbytes)
    assert_same(client.download(named(name)), X)
    client.delete(named(name))
    for use in (client.info, client.download, client.delete):
        with refused("NAME_NOT_FOUND"):
            use(named(name))


def test_a_name_outlives_the_lease_that_it_came_from(client, lease):
    client.put("x", client.upload(leased(lease, 1), X))
    client.call("CloseLease", lease=lease)
    assert_same(client.add(named("x"), 1), X + 1)


def test_generations_are_never_reused(client):
    generations = [client.put("x", X), client.put("x", X)]
    client.delete(named("x"))
    generations.append(client.put("x", X))
    assert len(set(generations) - {0}) == 3


def test_a_replaced_value_is_freed(client):
    before = client.memory()[0]
    client.put("x", np.ones(2 * MIB, np.uint8))
    assert client.memory()[0] >= before + 2 * MIB
    client.put("x", X)
    wait_for(lambda: client.memory()[0] < before + 2 * MIB, True)


def test_a_reference_may_require_a_generation(client):
    old, new = client.put("x", X), client.put("x", X + 1)
    for use in (client.info, client.download, client.delete, lambda ref: client.add(ref, 1)):
        with refused("GENERATION_MISMATCH"):
            use(named("x", generation=old))
    assert_same(client.download(named("x", generation=new)), X + 1)
    client.delete(named("x", generation=new))
    assert client.names() == []


def test_conditional_writes(client):
    with refused("GENERATION_MISMATCH"):
        client.put("x", X, if_generation=1)
    first = client.put("x", X, if_generation=0)
    with refused("GENERATION_MISMATCH"):
        client.put("x", X + 1, if_generation=0)
    client.put("x", X + 2, if_generation=first)
    with refused("GENERATION_MISMATCH"):
        client.put("x", X + 3, if_generation=first)
    assert_same(client.download(named("x")), X + 2)


def test_of_two_accepted_conditional_writes_one_fails(client, lease):
    """Both wait for an operand, so the condition holds for both when they are accepted."""
    place = named("x", if_generation=client.put("x", X))
    gate = operand(expecting(leased(lease, 1), X))
    jobs = [client.start("Add", a=gate, b=operand(i), destination=place) for i in range(2)]
    wait_for(lambda: client.status().jobs, 2)
    client.upload(leased(lease, 1), X)
    (winner,) = [i for i, job in enumerate(jobs) if job.exception() is None]
    assert_refusal(jobs[1 - winner].exception(), "GENERATION_MISMATCH")
    assert_same(client.download(named("x")), X + winner)


def test_racing_conditional_writes_lose_no_update(client):
    client.put("counter", np.int64(0))
    for _ in range(20):
        place = named("counter", if_generation=client.info(named("counter")).generation)
        fields = {"a": operand(named("counter")), "b": operand(1), "destination": place}
        jobs = [client.start("Add", **fields) for _ in range(4)]
        failures = [job.exception() for job in jobs if job.exception()]
        assert len(failures) == 3
        for failure in failures:
            assert_refusal(failure, "GENERATION_MISMATCH")
    assert_same(client.download(named("counter")), np.int64(20))


def test_names_are_written_together_or_not_at_all(client, lease):
    first, second = client.put("a", X), client.put("b", X)
    outputs = [(0, named("a")), (0, named("b", if_generation=second)), (0, named("c"))]
    outputs.append((0, leased(lease, 2)))
    job = client.start("Execute", program=program([expecting(leased(lease, 1), X)], [], outputs))
    wait_for(lambda: client.status().jobs, 1)
    client.put("b", X + 1)
    client.upload(leased(lease, 1), X + 2)
    with refused("GENERATION_MISMATCH"):
        job.result()
    with refused("GENERATION_MISMATCH"):
        client.download(leased(lease, 2))
    assert client.names() == ["a", "b"]
    assert_same(client.download(named("a", generation=first)), X)
    assert_same(client.download(named("b")), X + 1)


def test_a_job_can_swap_two_names(client):
    client.put("a", X)
    client.put("b", X.T)
    client.execute([named("a"), named("b")], outputs=[(0, named("b")), (1, named("a"))])
    assert_same(client.download(named("a")), X.T)
    assert_same(client.download(named("b")), X)


def test_readers_never_see_half_of_a_commit(client):
    def write(i):
        client.execute([X + i, -X - i], outputs=[(0, named("plus")), (1, named("minus"))])

    def write_or_read(i):
        if i % 2:
            write(i)
        else:
            assert_same(client.add(named("plus"), named("minus")), np.zeros_like(X))

    write(0)
    in_parallel(write_or_read, range(300))


def test_an_accepted_job_keeps_the_value_that_it_saw(client, lease):
    client.put("x", X)
    inputs = [named("x"), expecting(leased(lease, 1), X)]
    job = client.start("Execute", program=program(inputs, [add_node(0, 1)]))
    wait_for(lambda: client.status().jobs, 1)
    client.put("x", X + 100)
    client.upload(leased(lease, 1), X)
    assert_same(from_data(job.result().results[0].data), 2 * X)


def fill(client, name, value, mebibytes):
    """Writes a tensor of one repeated byte, without sending it."""
    column = np.full((mebibytes * 1024, 8), value, np.uint8).view(np.int64)
    return client.add(column, np.zeros(128, np.int64), named(name)).generation


def test_a_download_keeps_its_value_through_a_replace_and_a_delete(server, client):
    generation = fill(client, "x", 1, 64)
    with server.connect(fixed_window=True) as reader:
        stream = reader.start_download(named("x"))
        first = next(stream)
        fill(client, "x", 2, 64)
        client.delete(named("x"))
        fill(client, "other", 3, 64)  # This would take the memory, had it been freed.
        raw = first.data + b"".join(message.data for message in stream)
    assert first.info.generation == generation
    assert len(raw) == raw.count(1) == 64 * MIB


def test_downloads_that_race_with_replaces_are_whole(client):
    written = {fill(client, "x", 0, 4): 0}

    def write_or_read(i):
        if i % 2:
            written[fill(client, "x", i, 4)] = i
            return None
        messages = list(client.start_download(named("x")))
        raw = b"".join(message.data for message in messages)
        assert len(raw) == raw.count(raw[0]) == 4 * MIB
        return messages[0].info.generation, raw[0]

    for generation, value in filter(None, in_parallel(write_or_read, range(40), 4)):
        assert written[generation] == value


def list_pages(client, **fields):
    pages = [client.call("ListTensors", **fields)]
    while token := pages[-1].next_page_token:
        pages.append(client.call("ListTensors", page_token=token, **fields))
    return [[info.name for info in page.tensors] for page in pages]


def test_listing_is_in_byte_order_by_prefix_and_page(client):
    for name in ("b", "a/é", "a/2", "a/10", "a", "a/Z", "a/z", "a0"):
        client.put(name, X)
    assert client.names() == ["a", "a/10", "a/2", "a/Z", "a/z", "a/é", "a0", "b"]
    pages = list_pages(client, prefix="a/", page_size=2)
    assert pages == [["a/10", "a/2"], ["a/Z", "a/z"], ["a/é"]]
    assert list_pages(client, prefix="c") == [[]]
    assert list(client.call("ListTensors", prefix="b").tensors) == [client.info(named("b"))]


def test_paging_survives_the_deletion_of_listed_names(client):
    for name in "abcd":
        client.put(name, X)
    token = client.call("ListTensors", page_size=2).next_page_token
    client.delete(named("a"))
    client.delete(named("b"))
    assert [info.name for info in client.call("ListTensors", page_token=token).tensors] == [
        "c",
        "d",
    ]


def test_a_page_holds_at_most_1000_names(client):
    client.execute([X], outputs=[(0, named(f"n{i:04}")) for i in range(1003)])
    for page_size in (0, 5000):
        assert [len(page) for page in list_pages(client, page_size=page_size)] == [1000, 3]
