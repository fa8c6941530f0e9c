#include "server/engine/job_log.h"

#include <algorithm>

#include "server/engine/job_summary.h"

namespace telemat {
namespace {

/// One of a fixed set of words, however many programs there are.
std::string operation_label(const Program& program) {
  if (program.explain) return "explain";
  const Node* only = nullptr;
  for (const Node& node : program.nodes) {
    if (is_view(node.operation)) continue;
    if (only != nullptr) return "program";
    only = &node;
  }
  return only != nullptr ? operation_name(only->operation) : "none";
}

std::uint64_t replied_bytes(const Recipe& recipe) {
  std::uint64_t bytes = 0;
  for (const Output& output : recipe.program.outputs) {
    if (!std::holds_alternative<Reply>(output.destination)) continue;
    bytes += recipe.types[output.value].tensor.size_bytes();
  }
  return bytes;
}

}  // namespace

void JobLog::refused(const JobRecord& job, const Status& why) {
  Tally& tally = tallies_[job.sender.tenant];
  ++tally.jobs[operation_label(job.program)][static_cast<std::size_t>(JobEnding::kRefused)];
  ++tally.errors[reason_of(why)];
}

void JobLog::accepted(const JobRecord& job) {
  std::uint64_t& received = tallies_[job.sender.tenant].uploaded_bytes;
  for (const Input& input : job.program.inputs) {
    if (const auto* tensor = std::get_if<InlineTensor>(&input)) received += tensor->bytes.size();
  }
}

void JobLog::ended(const JobRecord& job, const StatusOr<JobResult>& result, std::string id,
                   Time now) {
  Tally& tally = tallies_[job.sender.tenant];
  Ring& ring = rings_[job.sender.tenant];
  Entry& entry = ring.entries[ring.added++ % kRecentJobs];
  entry.number = job.number;
  entry.id = std::move(id);
  entry.recipe = job.recipe;
  entry.explain = job.program.explain;
  if (!job.program.outputs.empty()) entry.first_output = job.program.outputs[0].destination;
  entry.end = now;
  entry.total_seconds = to_seconds(std::max(now - job.accepted, Duration{}));
  if (result.ok()) {
    const JobReport& report = result->report;
    entry.ending = JobEnding::kSucceeded;
    entry.reason.clear();
    entry.device = report.device;
    entry.seconds = {report.queue_seconds, report.transfer_seconds, report.compute_seconds};
  } else {
    entry.ending = absl::IsCancelled(job.signals.stop) ? JobEnding::kCancelled : JobEnding::kFailed;
    entry.reason = reason_of(result.status());
    entry.seconds = {};
    ++tally.errors[entry.reason];
  }
  ++tally.jobs[operation_label(job.program)][static_cast<std::size_t>(entry.ending)];
  if (!result.ok() || entry.explain) return;
  for (std::size_t i = 0; i < entry.seconds.size(); ++i) tally.stages[i].add(entry.seconds[i]);
  tally.whole.add(entry.total_seconds);
  tally.downloaded_bytes += replied_bytes(*job.recipe);
}

std::vector<RecentJob> JobLog::recent(const Caller& caller, Time now,
                                      const std::function<std::string(JobNumber)>& id_of) const {
  std::vector<std::pair<const Tenant*, const Entry*>> found;
  for (const auto& [tenant, ring] : rings_) {
    if (!caller.admin && tenant != caller.tenant) continue;
    for (const Entry& entry : std::span(ring.entries).first(std::min(ring.added, kRecentJobs))) {
      found.emplace_back(&tenant, &entry);
    }
  }
  const auto last = found.begin() + std::min<std::ptrdiff_t>(std::ssize(found), kRecentJobs);
  std::ranges::partial_sort(found, last, std::greater{}, [](const auto& each) {
    return std::pair{each.second->end, each.second->number};
  });
  std::vector<RecentJob> jobs;
  for (const auto& [tenant, entry] : std::span(found.begin(), last)) {
    const bool succeeded = entry->ending == JobEnding::kSucceeded;
    jobs.push_back({.id = entry->id.empty() ? id_of(entry->number) : entry->id,
                    .tenant = *tenant,
                    .summary = summary_of(*entry->recipe, entry->explain, entry->first_output),
                    .state = succeeded                                ? JobState::kSucceeded
                             : entry->ending == JobEnding::kCancelled ? JobState::kCancelled
                                                                      : JobState::kFailed,
                    .error_reason = entry->reason,
                    .device = succeeded ? std::optional(entry->device) : std::nullopt,
                    .age_seconds = to_seconds(now - entry->end),
                    .total_seconds = entry->total_seconds,
                    .queue_seconds = entry->seconds[0],
                    .transfer_seconds = entry->seconds[1],
                    .compute_seconds = entry->seconds[2]});
  }
  return jobs;
}

}  // namespace telemat
