#include "client/src/stream.h"

#include <grpcpp/channel.h>

#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/clock.h"
#include "wire/errors.h"
#include "wire/frames.h"
#include "wire/tuning.h"

namespace telemat::detail {
namespace {

std::string path_of(const char* method) { return absl::StrCat("/telemat.v1.", method); }

grpc::CompletionQueue& thread_queue() {
  thread_local grpc::CompletionQueue queue;
  return queue;
}

void limit_call(grpc::ClientContext& context, Time until) {
  if (until == Time::max()) return;
  context.set_deadline(std::chrono::system_clock::now() + (until - Clock::now()));
}

/// Whether the one operation under way finished within the time that is worth polling for.
bool poll_thread_queue() {
  // One thread at a time, or many callers would take all the cores.
  static std::mutex turn;
  const std::unique_lock lock(turn, std::try_to_lock);
  if (!lock) return false;
  const Time give_up = Clock::now() + wire::polling_time();
  void* tag = nullptr;
  bool ok = false;
  while (Clock::now() < give_up) {
    if (thread_queue().AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
        grpc::CompletionQueue::GOT_EVENT) {
      return true;
    }
  }
  return false;
}

std::optional<v1::Error> error_trailer(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(wire::kErrorTrailer);
  v1::Error details;
  if (found == trailers.end() ||
      !details.ParseFromArray(found->second.data(), static_cast<int>(found->second.size()))) {
    return std::nullopt;
  }
  return details;
}

/// What to check, going by gRPC's words for why a connection could not be made or has broken.
const char* advice_on(const std::string& fault, const Connection& connection) {
  const std::string words = absl::AsciiStrToLower(fault);
  const auto says = [&](auto... any) { return (absl::StrContains(words, any) || ...); };
  if (connection.uses_tls()) {
    if (says("wrong_version_number", "wrong version number")) {
      return "the server does not speak TLS; connect without it, or start the server with "
             "--tls-cert";
    }
    if (says("certificate_verify_failed", "certificate verify failed", "peer name",
             "hostname verification")) {
      return "the TLS handshake failed, because the server's certificate is not trusted; give its "
             "authority (--tls-ca, TlsOptions::ca_file), and use a name that it holds";
    }
  }
  const bool was_answered =
      says("handshake", "socket closed", "reset by peer", "broken pipe", "end of tcp stream",
           "ssl_", "ssl routines", "tsi_", "http1.x", "settings");
  if (connection.reached() || !was_answered) {
    return "check the address, and that the server is running";
  }
  if (connection.uses_tls()) {
    return "the TLS handshake failed; the server may not speak TLS, or may want a client's "
           "certificate that it trusts (--tls-cert and --tls-key, TlsOptions)";
  }
  return "it closed the connection at once; check the address, and whether the server needs TLS "
         "(--tls-ca or --tls, ClientOptions::tls)";
}

Status with_advice_on_credentials(const Status& refusal, const Connection& connection) {
  const std::string name = reason_of(refusal);
  std::string advice =
      absl::StrCat(connection.has_token() ? "Check the token in" : "Give a token with",
                   " --token-file, TELEMAT_TOKEN or ClientOptions::token");
  if (!connection.has_token() && connection.uses_tls()) {
    advice += ", or a certificate with --tls-cert and --tls-key or TlsOptions";
  }
  return error(Reason{refusal.code(), name.c_str()}, refusal.message(), ". ", advice);
}

Status error_of_call(const grpc::Status& status, const grpc::ClientContext& context,
                     const Connection& connection, bool cancelled_here) {
  // The server may notice the deadline first, and cancel the call.
  if (status.error_code() == grpc::StatusCode::CANCELLED && !cancelled_here &&
      std::chrono::system_clock::now() >= context.deadline()) {
    return error(reason::kOutOfTime, "the call to ", connection.address(),
                 " did not finish by its deadline");
  }
  if (std::optional<v1::Error> details = error_trailer(context)) {
    connection.note_reached();
    details->set_code(status.error_code());
    return wire::decode(*details);
  }
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const std::string& fault = status.error_message();
  if (code == absl::StatusCode::kUnavailable ||
      (code == absl::StatusCode::kCancelled && !cancelled_here)) {
    return error(reason::kNoConnection, "cannot reach a telemat server at ", connection.address(),
                 "; ", advice_on(fault, connection), " (", fault, ")");
  }
  return {code, absl::StrCat("the call to ", connection.address(), " did not finish: ", fault)};
}

std::string refuser_in(const grpc::ClientContext& context) {
  const std::optional<v1::Error> details = error_trailer(context);
  return details ? details->instance() : std::string();
}

}  // namespace

Status translate(const grpc::Status& status, const grpc::ClientContext& context,
                 const Connection& connection, bool cancelled_here) {
  if (status.ok()) return OkStatus();
  const Status failure = error_of_call(status, context, connection, cancelled_here);
  return absl::IsUnauthenticated(failure) ? with_advice_on_credentials(failure, connection)
                                          : failure;
}

Status call_once(const Connection& connection, const char* method, const grpc::ByteBuffer& request,
                 grpc::ByteBuffer& response, const CallOptions& options) {
  grpc::ClientContext context;
  connection.authorize(context);
  limit_call(context, options.until);
  if (options.wait_for_connection) context.set_wait_for_ready(true);
  const std::stop_callback on_stop(options.stop, [&] { context.TryCancel(); });
  const std::string path = path_of(method);
  const auto call = grpc::GenericStub(connection.control())
                        .PrepareUnaryCall(&context, path, request, &thread_queue());
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  if (!poll_thread_queue()) thread_queue().Next(&tag, &ok);
  if (options.refuser != nullptr) *options.refuser = refuser_in(context);
  return translate(status, context, connection, options.stop.stop_requested());
}

Stream::Stream(const Connection& connection, const Link& link, const char* method,
               const std::stop_token& stop)
    : connection_(connection), on_stop_(stop, Cancel{this}) {
  connection.authorize(context_);
  limit_call(context_, connection.deadline_from_now());
  // The headers then go with the first message, and StartCall has no step to wait for.
  context_.set_initial_metadata_corked(true);
  call_ = grpc::GenericStub(link.channel).PrepareCall(&context_, path_of(method), &thread_queue());
  call_->StartCall(nullptr);
}

void Stream::write(const grpc::ByteBuffer& frame, bool last) {
  writing_ = true;
  open_ = !last;
  if (last) {
    call_->WriteLast(frame, {}, &write_);
  } else {
    call_->Write(frame, &write_);
  }
  // Reading from the start is how a refusal is noticed while there is still much to write.
  if (!std::exchange(reading_, true)) call_->Read(&incoming_, &read_);
}

void Stream::close_writing() {
  if (!writable()) return;
  writing_ = true;
  open_ = false;
  call_->WritesDone(&close_);
}

bool Stream::next(Event& event, std::optional<std::chrono::milliseconds> patience) {
  const gpr_timespec until =
      patience ? gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                              gpr_time_from_millis(patience->count(), GPR_TIMESPAN))
               : gpr_inf_future(GPR_CLOCK_MONOTONIC);
  while (true) {
    void* tag = nullptr;
    bool ok = false;
    if (thread_queue().AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT)
      return false;
    const auto [stream, step] = *static_cast<const Tag*>(tag);
    event.stream = stream;
    if (stream->completed(step, ok, event)) return true;
  }
}

bool Stream::completed(Step step, bool ok, Event& event) {
  if (step == Step::kFinish) {
    event.kind = Event::Kind::kEnded;
    return true;
  }
  if (step == Step::kRead && ok) {
    event.kind = Event::Kind::kMessage;
    event.message.Clear();
    event.message.Swap(&incoming_);
    call_->Read(&incoming_, &read_);
    return true;
  }
  (step == Step::kRead ? reading_ : writing_) = false;
  if (!ok) open_ = false;
  if (!reading_ && !writing_) call_->Finish(&status_, &finish_);
  event.kind = Event::Kind::kWritten;
  return step == Step::kWrite && ok;
}

std::string Stream::refuser() const { return refuser_in(context_); }

}  // namespace telemat::detail
