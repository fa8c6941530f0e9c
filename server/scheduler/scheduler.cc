#include "server/scheduler/scheduler.h"

#include <algorithm>

#include "server/plan/tiler.h"

namespace telemat {
namespace {

StatusOr<StagingPool> pinned_pool(Device& device, std::size_t size_bytes) {
  ASSIGN_OR_RETURN(Buffer memory, device.allocate_pinned(size_bytes));
  return StagingPool(std::move(memory), size_bytes);
}

ByteRange on_one_device(const Value& value, ByteRange range) {
  const std::uint64_t end = std::min(range.end(), value.extent_at(range.offset).bytes.end());
  return {range.offset, end - range.offset};
}

}  // namespace

StatusOr<std::unique_ptr<Scheduler>> Scheduler::open(const Devices& devices,
                                                     const SchedulerOptions& options) {
  ASSIGN_OR_RETURN(Links links, Links::probe(devices, options.peer_access, options.relay_bytes));
  auto scheduler = std::make_unique<Scheduler>(std::move(links), options.spill_bytes);
  scheduler->jobs_.keep_plans(options.plan_steps);
  scheduler->hang_watch_ = HangWatch(options.hang_timeout);
  for (const auto& device : devices) {
    ASSIGN_OR_RETURN(StagingPool uploads, pinned_pool(*device, options.transfer_bytes));
    ASSIGN_OR_RETURN(StagingPool downloads, pinned_pool(*device, options.transfer_bytes));
    ASSIGN_OR_RETURN(StagingPool inlined, pinned_pool(*device, options.job_bytes));
    scheduler->fleet_.devices.emplace_back(*device, scheduler->transfers_.size(),
                                           std::move(inlined));
    scheduler->transfers_.emplace_back(*device, std::move(uploads), std::move(downloads));
    scheduler->spills_.add_device(options.transfer_bytes);
    scheduler->direct_.add_device(*device, options.piece_bytes);
  }
  return scheduler;
}

Scheduler::~Scheduler() {
  for (const DeviceState& state : fleet_.devices) state.device.drain();
}

void Scheduler::submit(JobRequest request) {
  Status refusal = closed_;
  refusal.Update(check_device(request.device));
  if (request.signals != nullptr) refusal.Update(request.signals->stop);
  if (!refusal.ok()) return request.done(refusal);
  std::vector<std::weak_ptr<Value>> pending;
  for (const JobRequest::Input& input : request.inputs) {
    const auto* value = std::get_if<ValueRef>(&input);
    if (value == nullptr || *value == nullptr) continue;
    (*value)->want();
    if (!(*value)->whole()) pending.push_back(*value);
  }
  if (!pending.empty()) {
    const auto entry = pending_inputs_.insert(pending_inputs_.end(), std::move(pending));
    request.done = [this, entry, done = std::move(request.done)](StatusOr<JobOutcome> outcome) {
      pending_inputs_.erase(entry);
      done(std::move(outcome));
    };
  }
  jobs_.submit(std::move(request));
}

bool Scheduler::may_tie_up_memory(const Value& value) const {
  const auto is_it = [&](const auto& input) { return input.lock().get() == &value; };
  // A job takes no memory until all its inputs have theirs.
  const auto is_placed = [](const auto& input) {
    const ValueRef held = input.lock();
    return held == nullptr || held->has_memory();
  };
  return value.wanted() && std::ranges::any_of(pending_inputs_, [&](const auto& inputs) {
           return std::ranges::any_of(inputs, is_it) && std::ranges::all_of(inputs, is_placed);
         });
}

ValueRef Scheduler::imagine(const TensorType& type, std::optional<std::uint32_t> device) const {
  std::vector<Extent> extents{{device.value_or(0), {0, type.size_bytes()}}};
  if (type.size_bytes() > fleet_.devices[device.value_or(0)].memory.capacity_bytes()) {
    extents = even_extents(type, fleet_.devices.size());
  }
  std::vector<Allocation> memory(extents.size());
  return std::make_shared<Value>(std::move(extents), std::move(memory));
}

StatusOr<ValueRef> Scheduler::allocate(const Tenant& tenant, const TensorType& type,
                                       const Placement& placement) {
  RETURN_IF_ERROR(closed_);
  StatusOr<ValueRef> value = allocator_.allocate(fleet_.accounts.of(tenant), type, placement);
  if (has_reason(value.status(), reason::kDeviceFault)) lose_device(value.status());
  return value;
}

void Scheduler::stage(const Tenant& tenant, const ValueRef& value, ByteRange range,
                      Completion<Chunk> done) {
  if (!value->has_memory()) {
    Status refusal = value->failure();
    refusal.Update(closed_);
    if (!refusal.ok()) return done(refusal);
    return early_chunks_.push_back({tenant, value, range, std::move(done)});
  }
  transfers_at(*value, range.offset)
      .stage(tenant, on_one_device(*value, range).size_bytes, std::move(done));
}

void Scheduler::write(const ValueRef& value, std::uint64_t offset, Chunk chunk) {
  transfers_at(*value, offset).write(value, offset, std::move(chunk));
}

void Scheduler::fence(const Value& value, Transfers::Fence done) {
  struct Tally {
    std::size_t left;
    Transfers::Fence done;
    Status status{};
  };
  const auto tally = std::make_shared<Tally>(Tally{value.extents().size(), std::move(done)});
  for (const Extent& extent : value.extents()) {
    transfers_[extent.device].fence([tally](const Status& landed) {
      tally->status.Update(landed);
      if (--tally->left == 0) tally->done(tally->status);
    });
  }
}

void Scheduler::read(const Tenant& tenant, const ValueRef& value, ByteRange range,
                     Completion<Chunk> done) {
  early_reads_.push_back({tenant, value, on_one_device(*value, range), std::move(done)});
}

void Scheduler::copy(DirectTransfer transfer) {
  if (!transfer.upload) transfer.value->want();
  direct_.add(std::move(transfer));
}

void Scheduler::lose_device(const Status& cause) {
  fault_ = error(reason::kDeviceFault, "the device failed and the server is restarting, with only ",
                 "its durable tensors: ", cause.message());
  close(error(reason::kStopping, fault_.message()));
}

StatusOr<Pace> Scheduler::advance_all(Time now) {
  // Copies go first, since they bring jobs their bytes and give memory back.
  retry_early_reads();
  for (Transfers& transfers : transfers_) RETURN_IF_ERROR(transfers.advance());
  RETURN_IF_ERROR(direct_.retire());
  RETURN_IF_ERROR(direct_.queue());
  direct_.answer();
  spills_.advance();
  ASSIGN_OR_RETURN(Pace pace, jobs_.advance(now));
  if (hang_watch_.is_due(now)) RETURN_IF_ERROR(look_for_hangs(now));

  // Jobs in turn may have given an upload its memory, finished rows or failed, and may have
  // started a spill or been the last to use a tensor that is leaving.
  if (spills_.advance()) pace = Pace::kWorking;
  if (!early_chunks_.empty() || !early_reads_.empty() || spills_.busy()) {
    retry_early_chunks();
    retry_early_reads();
    for (Transfers& transfers : transfers_) RETURN_IF_ERROR(transfers.grant());
  }
  RETURN_IF_ERROR(direct_.queue());
  const bool let_go = direct_.answer();  // A waiting job may want the memory.
  fleet_.host.free_discarded();
  if (let_go || direct_.has_queued_pieces() || spills_.copying()) return Pace::kWorking;
  for (const Transfers& transfers : transfers_) pace = std::max(pace, transfers.pace());
  return pace;
}

Status Scheduler::look_for_hangs(Time now) {
  std::vector<Stall*> copies;
  for (Transfers& transfers : transfers_) transfers.list_stalls(copies);
  direct_.list_stalls(copies);
  return hang_watch_.look(jobs_.running(), copies, now);
}

void Scheduler::retry_early_chunks() {
  for (EarlyChunk& chunk : std::exchange(early_chunks_, {})) {
    stage(chunk.tenant, chunk.value, chunk.range, std::move(chunk.done));
  }
}

void Scheduler::retry_early_reads() {
  for (auto read = early_reads_.begin(); read != early_reads_.end();) {
    auto& [tenant, value, range, done] = *read;
    if (!value->failure().ok()) {
      done(value->failure());
    } else if (value->present(range)) {
      transfers_at(*value, range.offset).read(tenant, value, range, std::move(done));
    } else {
      ++read;
      continue;
    }
    read = early_reads_.erase(read);
  }
}

Pace Scheduler::advance(Time now) {
  if (closed_.ok()) {
    const StatusOr<Pace> pace = advance_all(now);
    if (pace.ok()) return *pace;
    lose_device(pace.status());
  }
  retry_early_chunks();
  for (const EarlyChunk& read : std::exchange(early_reads_, {})) read.done(closed_);
  for (Transfers& transfers : transfers_) transfers.abort(closed_);
  spills_.abort();
  const bool copying = direct_.abort(closed_);
  jobs_.abort(now, fault_.ok() ? closed_ : fault_, closed_);
  return copying ? Pace::kCopying : Pace::kIdle;
}

bool Scheduler::copying() const {
  return closed_.ok() && (direct_.has_queued_pieces() || spills_.copying() ||
                          std::ranges::any_of(transfers_, &Transfers::queued_copies));
}

void Scheduler::report(ServerStatus& status) const {
  for (const DeviceState& state : fleet_.devices) {
    DeviceStatus& device = status.devices[state.index];
    const Transfers& transfers = transfers_[state.index];
    device.index = state.index;
    device.memory_limit_bytes = state.memory.capacity_bytes();
    device.memory_used_bytes = state.memory.used_bytes();
    device.replica_bytes = state.replicas.used_bytes();
    device.pinned_used_bytes = state.inlined.used_bytes() + transfers.pinned_used_bytes();
    device.queued_copies = transfers.queued_copies() + direct_.queued_pieces(state.index);
    device.finished_jobs = state.finished_jobs;
    device.busy_seconds = state.shares.busy_seconds();
  }
  jobs_.report(status.devices);
  status.spilled_bytes = fleet_.host.budget().used_bytes();
  status.links = fleet_.links.report();
}

void Scheduler::report(std::map<Tenant, TenantStatus>& tenants) const {
  for (const auto& [tenant, account] : fleet_.accounts.all()) {
    if (tenant == kServerTenant) continue;
    tenants[tenant].memory_used_bytes = account.used_bytes();
    tenants[tenant].device_seconds = account.device_seconds;
  }
}

}  // namespace telemat
