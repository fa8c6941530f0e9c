"""A Pipeline call that reads only when it is asked to."""

import itertools
import queue

from programs import program
from protocol import message_class
from tensors import from_data


def job(inputs, nodes=(), outputs=None, **fields):
    """An ExecuteRequest; `fields` are its `release` and `explain`."""
    return {"program": program(inputs, nodes, outputs), **fields}


def response_of(reply):
    assert reply.WhichOneof("outcome") == "execute", reply.error
    return reply.execute


def array_of(reply):
    (result,) = response_of(reply).results
    return from_data(result.data)


class OpenPipeline:
    def __init__(self, client):
        self._requests = queue.SimpleQueue()
        self._tags, self._unanswered = itertools.count(1), set()
        self.answered = {}
        self.call = client.start_pipeline(iter(self._requests.get, None))
        self.call.add_done_callback(lambda _: self._requests.put(None))

    def request(self, *jobs, release=()):
        """A message that is not sent yet, with a new tag for each job."""
        tagged = [{"tag": next(self._tags), "execute": each} for each in jobs]
        return message_class("PipelineRequest")(jobs=tagged, release=[x["leased"] for x in release])

    def send_request(self, request):
        tags = [each.tag for each in request.jobs]
        self._unanswered.update(tags)
        self._requests.put(request)
        return tags

    def send(self, *jobs, release=()):
        """Sends one message, and returns the tags of its jobs."""
        return self.send_request(self.request(*jobs, release=release))

    def cancel(self, *tags):
        self._requests.put(message_class("PipelineRequest")(cancel=tags))

    def _note(self, message):
        assert message.instance
        assert message.replies
        for reply in message.replies:
            assert reply.tag in self._unanswered
            self._unanswered.remove(reply.tag)
            self.answered[reply.tag] = reply

    def replies(self, tags):
        """Reads until it has those. Others that came are in `answered`."""
        for tag in tags:
            while tag not in self.answered:
                self._note(next(self.call))
        return [self.answered[tag] for tag in tags]

    def run(self, *jobs, release=()):
        return self.replies(self.send(*jobs, release=release))

    def wait_until_accepted(self):
        """Returns once the server has taken all that was sent, by a job that it refuses at once."""
        assert self.run({})[0].HasField("error")

    def read_to_end(self):
        for message in self.call:
            self._note(message)

    def finish_writing(self):
        self._requests.put(None)

    def finish(self):
        """Expects an answer to every job, and then OK."""
        self.finish_writing()
        self.read_to_end()
        assert not self._unanswered
