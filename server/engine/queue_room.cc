#include "server/engine/queue_room.h"

namespace telemat {
namespace {

/// A stream with this many open jobs may fill only three quarters of the room.
constexpr std::size_t kManyOpenJobs = 16;

/// A job that starts on an unfinished upload holds pinned memory and slows every turn, for as long
/// as the client takes. So only a few may, and only with little that is inline.
constexpr std::size_t kMostEarlyJobs = 32;
constexpr std::size_t kMostEarlyJobsOfAStream = 8;
constexpr std::size_t kMostEarlyBytes = std::size_t{256} << 10;

/// Whether a quarter is left, both of the whole and of what the tenant could have.
bool leaves_a_quarter(const Ration& ration, const Tenant& tenant, std::size_t amount) {
  return ration.used() + amount <= ration.limit() / 4 * 3 &&
         ration.allows(tenant, amount + ration.held_by(tenant) / 3);
}

}  // namespace

QueueRoom::QueueRoom(const Limits& limits)
    : jobs_(limits.max_queued_jobs, limits.several_tenants),
      bytes_(limits.max_queued_bytes, limits.several_tenants),
      early_(kMostEarlyJobs, limits.several_tenants) {}

Status QueueRoom::check(const JobRecord& job) const {
  const Tenant& tenant = job.sender.tenant;
  if (jobs_.allows(tenant) && bytes_.allows(tenant, job.queued_bytes)) return OkStatus();
  return error(reason::kBusy, "the queue is full, with ", jobs_.held_by(tenant),
               " jobs of yours in ", format_bytes(bytes_.held_by(tenant)),
               " (--max-queued-jobs, --max-queued-bytes", jobs_.note(), "); try again soon");
}

void QueueRoom::enter(JobRecord& job) {
  jobs_.take(job.sender.tenant);
  bytes_.take(job.sender.tenant, job.queued_bytes);
  if (job.flow == nullptr) return;
  job.place_in_flow = job.flow->open.size();
  job.flow->open.push_back(&job);
}

void QueueRoom::leave(const JobRecord& job) {
  jobs_.give_back(job.sender.tenant);
  bytes_.give_back(job.sender.tenant, job.queued_bytes);
  if (job.early) early_.give_back(job.sender.tenant);
  room_made_ = true;
  if (job.flow == nullptr) return;
  job.flow->early -= job.early ? 1 : 0;
  std::vector<JobRecord*>& open = job.flow->open;
  open.back()->place_in_flow = job.place_in_flow;
  open[job.place_in_flow] = open.back();
  open.pop_back();
}

bool QueueRoom::take_early_place(JobRecord& job) {
  if (!early_.allows(job.sender.tenant) ||
      (job.flow != nullptr && job.flow->early >= kMostEarlyJobsOfAStream) ||
      job.queued_bytes + *job.recipe->reply_bytes > kMostEarlyBytes) {
    return false;
  }
  job.early = true;
  early_.take(job.sender.tenant);
  if (job.flow != nullptr) ++job.flow->early;
  return true;
}

bool QueueRoom::must_wait(const Tenant& tenant, const JobFlow& flow,
                          std::size_t queued_bytes) const {
  if (queued_bytes > bytes_.limit()) return false;
  if (flow.open.size() < kManyOpenJobs) {
    return !jobs_.allows(tenant) || !bytes_.allows(tenant, queued_bytes);
  }
  return !leaves_a_quarter(jobs_, tenant, 1) || !leaves_a_quarter(bytes_, tenant, queued_bytes);
}

void QueueRoom::add_feeder(Feeder feeder) {
  feeders_.push_back(std::move(feeder));
  room_made_ = true;
}

void QueueRoom::wake_feeders(Loop& loop) {
  if (!std::exchange(room_made_, false)) return;
  std::map<Tenant, std::size_t> expected;
  std::size_t all_expected = 0;
  const Tenant* full = nullptr;  // One tenant may have thousands of feeders to pass over.
  for (auto next = feeders_.begin(); next != feeders_.end();) {
    if (jobs_.used() + all_expected >= jobs_.limit()) return;
    const bool is_full = (full != nullptr && *full == next->tenant) ||
                         !jobs_.allows(next->tenant, expected[next->tenant] + 1);
    if (is_full) full = &next->tenant;
    if (is_full || must_wait(next->tenant, *next->flow, next->first_bytes)) {
      ++next;
      continue;
    }
    expected[next->tenant] += next->jobs;
    all_expected += next->jobs;
    loop.complete(std::move(next->done), true);
    next = feeders_.erase(next);
  }
}

void QueueRoom::dismiss_feeders(Loop& loop, const JobFlow* flow) {
  feeders_.remove_if([&](Feeder& feeder) {
    const bool leaves = flow == nullptr || feeder.flow.get() == flow;
    if (leaves) loop.complete(std::move(feeder.done), true);
    return leaves;
  });
}

}  // namespace telemat
