#include "client/src/stream.h"

#include <grpcpp/channel.h>

#include <mutex>

#include "core/clock.h"
#include "telemat/v1/error.pb.h"
#include "wire/frames.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

std::string path_of(const char* method) { return absl::StrCat("/telemat.v1.", method); }

grpc::CompletionQueue& thread_queue() {
  thread_local grpc::CompletionQueue queue;
  return queue;
}

}  // namespace

Stream::Stream(const Connection& connection, const CallOptions& options)
    : connection_(connection), queue_(thread_queue()), on_stop_(options.stop, Cancel{this}) {
  if (const auto deadline = options.deadline ? options.deadline : connection.deadline_) {
    context_.set_deadline(std::chrono::system_clock::now() + *deadline);
  }
}

bool Stream::poll() {
  // One thread at a time, or many callers would take all the cores.
  static std::mutex turn;
  const std::unique_lock lock(turn, std::try_to_lock);
  if (!lock) return false;
  const Time give_up = Clock::now() + wire::polling_time();
  void* tag = nullptr;
  bool ok = false;
  while (Clock::now() < give_up) {
    if (queue_.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
        grpc::CompletionQueue::GOT_EVENT) {
      return true;
    }
  }
  return false;
}

bool Stream::wait() {
  void* tag = nullptr;
  bool ok = false;
  return queue_.Next(&tag, &ok) && ok;
}

Status Stream::exchange(const char* method, const grpc::ByteBuffer& request,
                        grpc::ByteBuffer& response) {
  const std::string path = path_of(method);
  const auto call =
      grpc::GenericStub(connection_.control_).PrepareUnaryCall(&context_, path, request, &queue_);
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, this);
  if (!poll()) wait();
  return translate(status);
}

void Stream::open(const char* method, std::size_t channel) {
  call_ = grpc::GenericStub(connection_.bulk_[channel])
              .PrepareCall(&context_, path_of(method), &queue_);
  call_->StartCall(this);
  started_ = wait();
}

bool Stream::write(const grpc::ByteBuffer& frame) {
  if (started_) call_->Write(frame, this);
  return started_ && wait();
}

bool Stream::close_writing() {
  if (started_) call_->WritesDone(this);
  return started_ && wait();
}

bool Stream::read(grpc::ByteBuffer& frame) {
  if (started_) call_->Read(&frame, this);
  return started_ && wait();
}

Status Stream::finish() {
  grpc::Status status;
  call_->Finish(&status, this);
  wait();
  return translate(status);
}

Status Stream::translate(const grpc::Status& status) const {
  if (status.ok()) return OkStatus();
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const auto& trailers = context_.GetServerTrailingMetadata();
  if (const auto found = trailers.find(wire::kErrorTrailer); found != trailers.end()) {
    v1::Error details;
    if (details.ParseFromArray(found->second.data(), static_cast<int>(found->second.size()))) {
      const auto& delay = details.retry_delay();
      const auto delay_ms = static_cast<int>(delay.seconds() * 1000 + delay.nanos() / 1'000'000);
      return make_error({code, details.reason().c_str(), delay_ms}, details.message());
    }
  }
  if (code == absl::StatusCode::kUnavailable) {
    return error(reason::kNoConnection, "cannot reach a telemat server at ", connection_.address(),
                 "; check the address, and that the server is running (", status.error_message(),
                 ")");
  }
  return {code, absl::StrCat("the call to ", connection_.address(),
                             " did not finish: ", status.error_message())};
}

}  // namespace telemat::detail
