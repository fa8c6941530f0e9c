// The part of Jobs that serves JobService.
#include <algorithm>

#include "server/engine/jobs.h"

namespace telemat {
namespace {

constexpr std::size_t kLargestJobPage = 1000;

Status only_for_admins(const char* what) {
  return error(reason::kNotAdmin, "only an admin may ", what, " the jobs of other tenants");
}

}  // namespace

StatusOr<JobInfo> Jobs::submit(const Sender& sender, JobOrder order, const std::string& id,
                               std::string digest) {
  const Loop::Turn turn(state_.loop);
  const Time now = state_.loop.now();
  const StatusOr<JobNumber> repeated = table_.find_repeat(sender.tenant, id, digest);
  if (repeated.value_or(0) != 0) return table_.view(sender.tenant, *repeated, now).info;
  order.refusal.Update(repeated.status());
  order.refusal.Update(state_.accepting);
  order.refusal.Update(table_.check_receipt(sender.tenant, id, order.program, now));
  ASSIGN_OR_RETURN(const RecordRef job, admit(sender, nullptr, order));
  table_.keep_receipt(*job, id, std::move(digest));
  const auto is_named = [](const Output& output) {
    return std::holds_alternative<NameWrite>(output.destination);
  };
  if (std::ranges::none_of(job->program.outputs, is_named)) tie_to_leases(*job);
  begin(job);
  return table_.view(sender.tenant, job->number, now).info;
}

WaitId Jobs::wait(const Tenant& tenant, const std::string& id, Time until,
                  Completion<JobView> done) {
  const Loop::Turn turn(state_.loop);
  const StatusOr<JobNumber> number = table_.find(tenant, id);
  if (number.ok()) return waits_.add(tenant, tenant, *number, until, std::move(done));
  state_.loop.complete(std::move(done), number.status());
  return {};
}

WaitId Jobs::cancel(const Caller& caller, const Tenant& owner, const std::string& id,
                    Completion<JobView> done) {
  const bool own = owner.empty() || owner == caller.tenant;
  const Tenant& tenant = own ? caller.tenant : owner;
  const Loop::Turn turn(state_.loop);
  const StatusOr<JobNumber> number =
      own || caller.admin ? table_.find(tenant, id) : only_for_admins("cancel");
  if (!number.ok()) {
    state_.loop.complete(std::move(done), number.status());
    return {};
  }
  // The wait comes first, since the job may end at once. If it is refused, the cancel still holds.
  const WaitId wait = waits_.add(caller.tenant, tenant, *number, Time::max(), std::move(done));
  if (const RecordRef job = table_.unended(tenant, *number)) {
    runner_.stop(job, error(reason::kCallCancelled, "job ", quote(id), " was cancelled",
                            own ? "" : " by an admin"));
  }
  return wait;
}

void Jobs::stop_waiting(WaitId wait) {
  const Loop::Turn turn(state_.loop);
  waits_.remove(wait);
}

StatusOr<JobPage> Jobs::list(const Caller& caller, bool all_tenants, const std::string& page_token,
                             std::size_t page_size) {
  if (all_tenants && !caller.admin) return only_for_admins("list");
  const std::size_t size = page_size == 0 ? kLargestJobPage : std::min(page_size, kLargestJobPage);
  const Loop::Turn turn(state_.loop);
  return table_.list(all_tenants ? nullptr : &caller.tenant, page_token, size, state_.loop.now());
}

}  // namespace telemat
