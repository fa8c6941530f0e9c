#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <map>
#include <unordered_set>

#include "absl/strings/str_join.h"
#include "server/rpc/call.h"
#include "wire/tuning.h"

namespace telemat::rpc {
namespace {

using namespace std::chrono_literals;

constexpr int kAcceptorsPerMethod = 4;
constexpr int kCallsPerConnection = 1024;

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
    engine_.close();
    drain(Clock::now() + 500ms);
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    wanted_.notify_all();
    server_->Shutdown(std::chrono::system_clock::now() + 200ms);
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return coroutines_ == 0; });
    }
    queue_->Shutdown();
  }

  Status start(const std::vector<std::string>& addresses, unsigned threads) {
    // Never undone: gRPC would otherwise shut itself down with its last object, while its own
    // threads may still be closing connections.
    grpc_init();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : wire::channel_settings()) {
      builder.AddChannelArgument(name, value);
    }
    // With SO_REUSEPORT, a second server on the port would start and take half of the clients.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsPerConnection);
    builder.SetMaxReceiveMessageSize(static_cast<int>(engine_.limits().max_message));
    ports_.resize(addresses.size());
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      builder.AddListeningPort(addresses[i], grpc::InsecureServerCredentials(), &ports_[i]);
    }
    for (const auto methods :
         {compute_methods(), tensor_methods(), transfer_methods(), status_methods()}) {
      for (const Method& method : methods) {
        const std::string_view path = method.path;
        RawService& service = services_[std::string(path.substr(1, path.rfind('/') - 1))];
        routes_.push_back({method, service, service.add(method)});
      }
    }
    for (auto& [name, service] : services_) builder.RegisterService(&service);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError("cannot listen on " + absl::StrJoin(addresses, ", "));
    }
    for (const auto& [name, service] : services_) {
      server_->GetHealthCheckService()->SetServingStatus(name, true);
    }
    for (const Route& route : routes_) {
      for (int i = 0; i < kAcceptorsPerMethod; ++i) serve(route);
    }
    for (unsigned i = 0; i < threads; ++i) threads_.emplace_back([this] { run_queue(); });
    threads_.emplace_back([this](const std::stop_token& stop) { watch(stop); });
    return OkStatus();
  }

  const std::vector<int>& ports() const override { return ports_; }

  void drain(Time deadline) override {
    server_->GetHealthCheckService()->Shutdown();
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return calls_.empty(); });
  }

 private:
  /// Waits for one call, starts its own successor, and serves the call.
  Detached serve(const Route& route) {
    std::optional<Call> call(std::in_place, engine_, *queue_);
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
      leave(*call, route.method);
    }
    call.reset();
    const std::scoped_lock lock(mutex_);
    if (--coroutines_ == 0) changed_.notify_all();
  }

  Status enter(Call& call, const Method& method) {
    const std::scoped_lock lock(mutex_);
    calls_.insert(&call);
    if (method.is_stream) ++streams_;
    if (method.is_stream) wanted_.notify_all();
    if (wanted_threads() > awake_) wanted_.notify_one();
    if (!method.is_stream || streams_ <= engine_.limits().max_streams) return OkStatus();
    return error(reason::kBusy, "the server takes at most ", engine_.limits().max_streams,
                 " upload and download streams at once (--max-streams); try again soon");
  }

  void leave(Call& call, const Method& method) {
    const std::scoped_lock lock(mutex_);
    calls_.erase(&call);
    if (method.is_stream) --streams_;
    if (calls_.empty()) changed_.notify_all();
  }

  static void log(const Method& method, const Status& status) {
    const bool ours = absl::IsInternal(status) || absl::IsAborted(status);
    const auto level = ours ? spdlog::level::err : spdlog::level::debug;
    if (spdlog::should_log(level)) {
      spdlog::log(level, "{}: {} {}", method.path, reason_of(status),
                  std::string(status.message()));
    }
  }

  /// gRPC passes the socket and the events among all the threads that wait on a queue, and each
  /// hand-over is a wake-up. So a lone call has one thread, and the others sleep until there is
  /// more.
  std::size_t wanted_threads() const {
    return stopping_ || streams_ > 0 ? SIZE_MAX : std::max<std::size_t>(calls_.size(), 1);
  }

  /// A thread that is `alone` polls for a while first, since a client's next call often follows its
  /// last at once. False after the shutdown.
  bool next_event(void*& tag, bool& ok, bool alone) {
    const Time give_up = Clock::now() + wire::polling_time();
    while (alone && Clock::now() < give_up) {
      const auto found = queue_->AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC));
      if (found != grpc::CompletionQueue::TIMEOUT) return found == grpc::CompletionQueue::GOT_EVENT;
    }
    return queue_->Next(&tag, &ok);
  }

  void run_queue() {
    void* tag = nullptr;
    bool ok = false;
    std::unique_lock lock(mutex_);
    while (true) {
      wanted_.wait(lock, [&] { return awake_ < wanted_threads(); });
      const bool alone = ++awake_ == 1 && wanted_threads() == 1;
      lock.unlock();
      if (!next_event(tag, ok, alone)) return;
      auto* wakeup = static_cast<Wakeup*>(tag);
      wakeup->ok = ok;
      wakeup->coroutine.resume();
      lock.lock();
      --awake_;
    }
  }

  void watch(const std::stop_token& stop) {
    std::condition_variable_any tick;
    std::unique_lock lock(mutex_);
    while (!tick.wait_for(lock, stop, 500ms, [&] { return stop.stop_requested(); })) {
      const Time now = Clock::now();
      for (Call* call : calls_) call->cancel_if_stalled(now);
    }
  }

  Engine& engine_;
  std::vector<int> ports_;
  std::map<std::string, RawService> services_;
  std::vector<Route> routes_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable wanted_;
  std::size_t awake_ = 0;
  std::unordered_set<Call*> calls_;
  std::size_t streams_ = 0;
  std::size_t coroutines_ = 0;
  bool stopping_ = false;

  std::vector<std::jthread> threads_;
};

}  // namespace

StatusOr<std::unique_ptr<RpcServer>> RpcServer::start(Engine& engine,
                                                      const std::vector<std::string>& addresses,
                                                      unsigned threads) {
  auto server = std::make_unique<Server>(engine);
  RETURN_IF_ERROR(server->start(addresses, threads));
  return {std::move(server)};
}

}  // namespace telemat::rpc
