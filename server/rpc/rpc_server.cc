#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <map>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "core/ration.h"
#include "server/rpc/call.h"
#include "server/rpc/tls.h"
#include "wire/tuning.h"

namespace telemat::rpc {
namespace {

using namespace std::chrono_literals;

constexpr int kAcceptorsPerMethod = 4;
constexpr int kCallsPerConnection = 1024;
constexpr std::size_t kMostLookups = 4096;

/// Registers methods the way generated code does, but with raw messages for all of them.
class RawService : public grpc::Service {
 public:
  int add(const Method& method) {
    using grpc::internal::RpcServiceMethod;
    AddMethod(new RpcServiceMethod(method.path, RpcServiceMethod::BIDI_STREAMING, nullptr));
    MarkMethodRaw(count_);
    return count_++;
  }

  void request(int index, Call& call, grpc::ServerCompletionQueue& queue, void* tag) {
    RequestAsyncBidiStreaming(index, &call.context(), &call.stream(), &queue, &queue, tag);
  }

 private:
  int count_ = 0;
};

struct Route {
  const Method& method;
  RawService& service;
  int index;
};

class Server final : public RpcServer {
 public:
  explicit Server(Engine& engine) : engine_(engine) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() override {
    if (server_ == nullptr) return;
    revocations_.reset();
    engine_.close();
    drain(Clock::now() + 500ms);
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    crew_.enter(Crew::Need::kAllThreads);
    server_->Shutdown(std::chrono::system_clock::now() + 200ms);
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return coroutines_ == 0; });
    }
    queue_->Shutdown();
    crew_.join();
  }

  Status start(const std::vector<std::string>& addresses, unsigned threads) {
    // Never undone: gRPC would otherwise shut itself down with its last object, while its own
    // threads may still be closing connections.
    grpc_init();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : wire::channel_settings()) {
      builder.AddChannelArgument(name, value);
    }
    // With SO_REUSEPORT, a second server on the port would start and take half of the clients.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsPerConnection);
    builder.SetMaxReceiveMessageSize(static_cast<int>(limits_.max_message));
    ports_.resize(addresses.size());
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      credentials_.push_back(port_credentials(engine_.access()));
      builder.AddListeningPort(addresses[i], credentials_.back(), &ports_[i]);
    }
    for (const Method& method : all_methods()) {
      RawService& service = services_[std::string(method.service())];
      routes_.push_back({method, service, service.add(method)});
    }
    for (auto& [name, service] : services_) builder.RegisterService(&service);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError("cannot listen on " + absl::StrJoin(addresses, ", "));
    }
    revocations_ = engine_.access().watch([this] { cancel_revoked(); });
    for (const Route& route : routes_) {
      for (int i = 0; i < kAcceptorsPerMethod; ++i) serve(route);
    }
    crew_.start(*queue_, threads);
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
    return OkStatus();
  }

  const std::vector<int>& ports() const override { return ports_; }

  void drain(Time deadline) override {
    std::unique_lock lock(mutex_);
    draining_ = true;
    for (const auto& [call, pass] : calls_) call->drain();
    changed_.wait_until(lock, deadline, [&] { return calls_.empty(); });
  }

 private:
  /// A limit on calls of one kind.
  struct Seats {
    Ration ration;
    const char* what;
  };

  /// What an open call has been granted.
  struct Pass {
    bool identified = false;
    Seats* seat = nullptr;
    std::size_t bytes_in_transit = 0;  ///< At the watcher's last round.
  };

  /// Waits for one call, starts its own successor, and serves the call.
  Detached serve(const Route& route) {
    std::optional<Call> call(std::in_place, engine_, *queue_, crew_, windows_);
    std::optional<Pending<bool>> end;
    if (route.method.notices_end) end = call->notice_end();
    Queued accepted([&](void* tag) {
      // The lock keeps a request from being posted after the shutdown has begun.
      std::unique_lock lock(mutex_);
      ++coroutines_;
      if (!stopping_) return route.service.request(route.index, *call, *queue_, tag);
      lock.unlock();
      static_cast<Wakeup*>(tag)->coroutine.resume();
    });
    const bool arrived = co_await accepted;
    if (arrived) {
      serve(route);
      Status status = enter(*call, route.method);
      if (status.ok()) status = co_await route.method.handler(*call);
      log(route.method, status);
      status = co_await call->finish(status);
      if (end) (co_await *end).IgnoreError();
      leave(*call, route.method);
    }
    call.reset();
    const std::scoped_lock lock(mutex_);
    if (--coroutines_ == 0) changed_.notify_all();
  }

  static Crew::Need need_of(const Method& method) {
    if (method.is_pipeline) return Crew::Need::kNone;
    return method.is_stream ? Crew::Need::kAllThreads : Crew::Need::kOneThread;
  }

  Seats* seats_for(const Method& method) {
    if (method.is_pipeline) return method.is_public ? &watches_ : &pipelines_;
    if (method.is_lookup) return &lookups_;
    return method.is_stream ? &streams_ : nullptr;
  }

  Status enter(Call& call, const Method& method) {
    crew_.enter(need_of(method));
    const Status shown = method.is_public ? OkStatus() : call.read_credentials();
    const std::scoped_lock lock(mutex_);
    Pass& pass = calls_[&call];
    if (draining_) call.drain();
    RETURN_IF_ERROR(shown);
    if (!method.is_public) {
      // Under the lock, so that a revocation either comes before this or finds the call.
      RETURN_IF_ERROR(call.identify());
      pass.identified = true;
    }
    Seats* const seats = seats_for(method);
    if (seats == nullptr) return OkStatus();
    if (!seats->ration.allows(call.tenant())) {
      return error(reason::kBusy, "the server takes at most ", seats->ration.limit(), seats->what,
                   seats->ration.note(), "; try again soon");
    }
    seats->ration.take(call.tenant());
    pass.seat = seats;
    return OkStatus();
  }

  void leave(Call& call, const Method& method) {
    crew_.leave(need_of(method));
    const std::scoped_lock lock(mutex_);
    if (Seats* seat = calls_.extract(&call).mapped().seat) seat->ration.give_back(call.tenant());
    if (calls_.empty()) changed_.notify_all();
  }

  void cancel_revoked() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [call, pass] : calls_) {
      if (pass.identified) call->cancel_if_revoked();
    }
  }

  static void log(const Method& method, const Status& status) {
    const bool ours = absl::IsInternal(status) || absl::IsAborted(status);
    const auto level = ours ? spdlog::level::err : spdlog::level::debug;
    if (spdlog::should_log(level)) {
      spdlog::log(level, "{}: {} {}", method.path, reason_of(status),
                  std::string(status.message()));
    }
  }

  void watch(const std::stop_token& stop) {
    std::condition_variable_any tick;
    std::unique_lock lock(mutex_);
    while (!tick.wait_for(lock, stop, 500ms, [&] { return stop.stop_requested(); })) {
      const Time now = Clock::now();
      for (const auto& [call, pass] : calls_) call->cancel_if_stalled(now);
      shed_slow_calls();
    }
  }

  /// Bounds the requests and replies that have been on their way since the last round. Quick calls
  /// are not counted, so they cost nothing and are never turned away.
  void shed_slow_calls() {
    Ration room(limits_.max_streams * limits_.max_message, limits_.several_tenants);
    for (auto& [call, pass] : calls_) {
      const std::size_t bytes = call->bytes_in_transit();
      if (std::exchange(pass.bytes_in_transit, bytes) != bytes || bytes == 0) continue;
      const Tenant tenant = pass.identified ? call->tenant() : Tenant();
      if (room.allows(tenant, bytes)) {
        room.take(tenant, bytes);
        continue;
      }
      // The request may arrive at this very moment, so the outcome is unknown.
      call->cancel(absl::UnavailableError(
          "too many requests and replies are slowly on their way (--max-streams); make fewer "
          "calls at once, and move large tensors with Upload and Download"));
    }
  }

  Engine& engine_;
  const Limits& limits_ = engine_.limits();
  Windows windows_{limits_};
  std::vector<int> ports_;
  std::map<std::string, RawService> services_;
  std::vector<Route> routes_;
  std::vector<std::shared_ptr<grpc::ServerCredentials>> credentials_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::unordered_map<Call*, Pass> calls_;
  Seats streams_{{limits_.max_streams, limits_.several_tenants},
                 " upload and download streams at once (--max-streams)"};
  Seats pipelines_{{limits_.max_pipelines, limits_.several_tenants},
                   " pipelines at once (--max-pipelines)"};
  Seats lookups_{{kMostLookups, limits_.several_tenants}, " calls of GetTensor at once"};
  /// Anyone may open one, so they are counted apart from the tenants' calls.
  Seats watches_{{limits_.max_pipelines, false},
                 " watches of its health at once (--max-pipelines)"};
  std::size_t coroutines_ = 0;
  bool draining_ = false;
  bool stopping_ = false;

  Crew crew_;
  std::jthread watcher_;
  Access::Watch revocations_;
};

}  // namespace

std::span<const Method> all_methods() {
  static const std::vector<Method> all = [] {
    std::vector<Method> methods;
    for (const auto some : {compute_methods(), job_methods(), tensor_methods(), transfer_methods(),
                            status_methods(), health_methods(), reflection_methods()}) {
      methods.insert(methods.end(), some.begin(), some.end());
    }
    return methods;
  }();
  return all;
}

StatusOr<std::unique_ptr<RpcServer>> RpcServer::start(Engine& engine,
                                                      const std::vector<std::string>& addresses,
                                                      unsigned threads) {
  auto server = std::make_unique<Server>(engine);
  RETURN_IF_ERROR(server->start(addresses, threads));
  return {std::move(server)};
}

}  // namespace telemat::rpc
