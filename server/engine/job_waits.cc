#include "server/engine/job_waits.h"

namespace telemat {

WaitId JobWaits::add(const Tenant& asker, const Tenant& owner, JobNumber job, Time until,
                     Completion<JobView> done) {
  const RecordRef record = table_.unended(owner, job);
  if (record == nullptr || until <= loop_.now()) {
    loop_.complete(std::move(done), table_.view(owner, job, loop_.now()));
    return {};
  }
  if (!places_.allows(asker)) {
    loop_.complete(std::move(done),
                   error(reason::kBusy, "calls may wait for jobs in ", places_.limit(), " places",
                         places_.note(), ", and none is free; try again soon"));
    return {};
  }
  places_.take(asker);
  record->watched = true;
  soonest_ = std::min(soonest_, until);
  const WaitId id{job, ++made_};
  waits_.emplace(id, Wait{asker, owner, until, std::move(done)});
  return id;
}

JobWaits::Table::iterator JobWaits::answer(Table::iterator wait, StatusOr<JobView> view) {
  places_.give_back(wait->second.asker);
  loop_.complete(std::move(wait->second.done), std::move(view));
  if (waits_.size() == 1) soonest_ = Time::max();
  return waits_.erase(wait);
}

void JobWaits::remove(WaitId wait) {
  if (const auto found = waits_.find(wait); found != waits_.end()) {
    answer(found, error(reason::kCallCancelled, "the call that waited for the job has ended"));
  }
}

void JobWaits::job_ended(JobNumber job, const JobView& view) {
  for (auto wait = waits_.lower_bound({job}); wait != waits_.end() && wait->first.job == job;) {
    wait = answer(wait, view);
  }
}

void JobWaits::expire() {
  const Time now = loop_.now();
  if (now < soonest_) return;
  soonest_ = Time::max();
  for (auto wait = waits_.begin(); wait != waits_.end();) {
    if (wait->second.until <= now) {
      wait = answer(wait, table_.view(wait->second.owner, wait->first.job, now));
    } else {
      soonest_ = std::min(soonest_, wait++->second.until);
    }
  }
}

}  // namespace telemat
