// The part of Jobs that stops those whose call, time or leases have ended.
#include <algorithm>
#include <set>

#include "server/engine/jobs.h"

namespace telemat {
namespace {

Status job_out_of_time() {
  return error(reason::kOutOfTime, "the job did not end by its deadline, and has written nothing");
}

Status call_ended_first() {
  return error(reason::kCallCancelled, "the job was dropped, since its call ended before it did");
}

}  // namespace

void Jobs::stop(const JobRecord& job, const Status& why) {
  runner_.stop(table_.unended(job.sender.tenant, job.number), why);
}

void Jobs::drop(const Tenant& tenant, JobNumber number) {
  const Loop::Turn turn(state_.loop);
  if (const RecordRef job = table_.unended(tenant, number)) {
    runner_.stop(job, job->deadline <= state_.loop.now() ? job_out_of_time() : call_ended_first());
  }
}

void Jobs::cancel_tags(const FlowRef& flow, std::vector<std::uint64_t> tags) {
  std::ranges::sort(tags);
  const Status why = error(reason::kCallCancelled, "the job was cancelled on its pipeline");
  const Loop::Turn turn(state_.loop);
  // A copy, since a job that ends leaves the list.
  for (const JobRecord* job : std::vector(flow->open)) {
    if (std::ranges::binary_search(tags, job->tag)) stop(*job, why);
  }
}

void Jobs::end_flow(const FlowRef& flow) {
  const Status why = call_ended_first();
  const Loop::Turn turn(state_.loop);
  if (std::exchange(flow->ended, true)) return;
  room_.dismiss_feeders(state_.loop, flow.get());
  for (JobRecord* job : std::vector(flow->open)) {
    if (!tie_to_leases(*job)) stop(*job, why);
  }
}

bool Jobs::tie_to_leases(JobRecord& job) {
  std::set<std::string> leases;
  for (const Output& output : job.program.outputs) {
    if (const auto* id = std::get_if<LeasedId>(&output.destination)) leases.insert(id->lease);
  }
  if (leases.empty() || job.program.explain) return false;
  unattended_.emplace(job.number, Unattended{&job, {leases.begin(), leases.end()}});
  leases_ended_.reset();
  return true;
}

void Jobs::stop_unwanted() {
  while (!deadlines_.empty() && deadlines_.begin()->first.first <= state_.loop.now()) {
    const JobRecord& late = *deadlines_.begin()->second;
    deadlines_.erase(deadlines_.begin());
    stop(late, job_out_of_time());
  }
  if (unattended_.empty() || leases_ended_ == state_.leases.ended()) return;
  leases_ended_ = state_.leases.ended();
  for (auto next = unattended_.begin(); next != unattended_.end();) {
    std::vector<std::string>& leases = next->second.leases;
    while (!leases.empty() && !state_.leases.is_open(leases.back())) leases.pop_back();
    if (!leases.empty()) {
      ++next;
      continue;
    }
    const JobRecord& unwanted = *next->second.job;
    next = unattended_.erase(next);
    stop(unwanted, error(reason::kLeaseGone, "the job was dropped, since the lease of its results ",
                         "was closed or lapsed; renew it while the job runs, or write to a name"));
  }
}

}  // namespace telemat
