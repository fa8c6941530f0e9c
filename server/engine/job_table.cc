#include "server/engine/job_table.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "server/engine/job_summary.h"

namespace telemat {
namespace {

constexpr std::size_t kLongestJobId = 64;

/// What a receipt takes besides its outputs, with room for a long error.
constexpr std::size_t kReceiptBytes = 2048;
constexpr std::size_t kReceiptOutputBytes = sizeof(JobResult::Item) + 64;
/// The receipts together may take this for each of --max-job-records, and at least the second.
constexpr std::size_t kAllowanceOfAReceiptBytes = 4096;
constexpr std::size_t kLeastReceiptAllowanceBytes = std::size_t{16} << 20;

std::string job_number_text(JobNumber number) { return absl::StrCat(absl::Hex(number)); }

/// 0 unless job_number_text gives `text`.
JobNumber parse_job_number(std::string_view text) {
  JobNumber number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, 16);
  return job_number_text(number) == text ? number : 0;
}

bool is_job_id_character(char each) {
  return absl::ascii_isalnum(static_cast<unsigned char>(each)) || each == '-' || each == '_';
}

bool holds_devices(const JobRecord& job) {
  return job.stage == JobStage::kCommitting || job.signals.running ||
         (job.merged != nullptr && job.merged->signals.running);
}

std::shared_ptr<const JobResult> without_elements(const JobResult& result) {
  const auto bare = std::make_shared<JobResult>(JobResult{result.items, result.report});
  for (JobResult::Item& item : bare->items) {
    item.tensor = InlineTensor{std::move(item.tensor.type)};
    item.as_numbers = false;
  }
  return bare;
}

}  // namespace

JobTable::JobTable(const Limits& limits, std::size_t devices)
    : devices_(devices),
      receipts_(limits.max_job_records, limits.several_tenants),
      receipt_bytes_(
          std::max(std::min(limits.max_job_records, SIZE_MAX / kAllowanceOfAReceiptBytes) *
                       kAllowanceOfAReceiptBytes,
                   kLeastReceiptAllowanceBytes),
          limits.several_tenants) {}

const JobTable::Shelf& JobTable::shelf_of(const Tenant& tenant) const {
  const auto found = shelves_.find(tenant);
  return found == shelves_.end() ? empty_shelf_ : found->second;
}

void JobTable::add(const RecordRef& job) {
  // A count would tell each tenant how many jobs the others send.
  const auto ticks = static_cast<JobNumber>(std::max(job->accepted - origin_, Duration{}).count());
  job->number = last_number_ = std::max(last_number_ + 1, ticks);
  auto& unended = shelves_[job->sender.tenant].unended;
  unended.emplace_hint(unended.end(), job->number, job);
}

RecordRef JobTable::unended(const Tenant& tenant, JobNumber number) const {
  const auto& unended = shelf_of(tenant).unended;
  const auto found = unended.find(number);
  return found == unended.end() ? nullptr : found->second;
}

std::optional<JobView> JobTable::end(const JobRecord& job, const StatusOr<JobResult>& result,
                                     Time now) {
  Shelf& shelf = shelves_.at(job.sender.tenant);
  std::optional<JobView> last;
  if (job.submitted || job.watched) {
    JobInfo& info = last.emplace(JobView{describe(job, now)}).info;
    if (result.ok()) {
      info.state = JobState::kSucceeded;
      last->result = without_elements(*result);
    } else {
      // One whose input holds another job's CANCELLED has merely failed.
      info.state = absl::IsCancelled(job.signals.stop) ? JobState::kCancelled : JobState::kFailed;
      info.error.emplace(static_cast<ErrorCode>(result.status().code()), reason_of(result.status()),
                         std::string(result.status().message()));
    }
    if (job.submitted) {
      shelf.receipts.at(job.number).view = *last;
      expiries_.push_back({now + kJobRecordLifetime, job.sender.tenant, job.number});
    }
  }
  shelf.unended.erase(JobNumber{job.number});
  return last;
}

std::size_t JobTable::receipt_bytes(const Program& program) const {
  return kReceiptBytes + program.outputs.size() * (kReceiptOutputBytes + devices_ * sizeof(Shard));
}

Status JobTable::check_receipt(const Tenant& tenant, const std::string& id, const Program& program,
                               Time now) const {
  if (id.size() > kLongestJobId || !std::ranges::all_of(id, is_job_id_character)) {
    return error(reason::kBadRequest, "a job's id has up to ", kLongestJobId,
                 " letters, digits, hyphens and underscores, so it cannot be ", quote(id));
  }
  for (const Output& output : program.outputs) {
    if (!std::holds_alternative<Reply>(output.destination)) continue;
    return error(reason::kBadRequest, "a submitted job has no reply to put a result in; keep each ",
                 "output under a lease or a name");
  }
  const std::size_t bytes = receipt_bytes(program);
  if (bytes > receipt_bytes_.limit()) {
    return error(reason::kLimitExceeded, "the record of a job with ", program.outputs.size(),
                 " outputs would be too large (--max-job-records); send it in parts");
  }
  if (receipts_.allows(tenant) && receipt_bytes_.allows(tenant, bytes)) return OkStatus();
  // No receipt goes early, since its id is what keeps a repeated request from running twice.
  Reason busy = reason::kBusy;
  const Duration soonest = has_timers() ? expiries_.front().when - now : kJobRecordLifetime;
  busy.retry_ms =
      std::max(busy.retry_ms,
               static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(soonest).count()));
  return error(busy, "there is no room for another job's record: you have ",
               receipts_.held_by(tenant), " (--max-job-records", receipts_.note(),
               "), and each lasts ", kJobRecordLifetime.count(),
               " minutes after its job; try again later, or use Execute or Pipeline");
}

void JobTable::keep_receipt(JobRecord& job, const std::string& id, std::string digest) {
  const Tenant& tenant = job.sender.tenant;
  Shelf& shelf = shelves_.at(tenant);
  Receipt receipt{{describe(job, job.accepted)}, std::move(digest), receipt_bytes(job.program)};
  if (!id.empty()) {
    receipt.view.info.id = id;
    shelf.chosen_ids.emplace(id, job.number);
  }
  receipts_.take(tenant);
  receipt_bytes_.take(tenant, receipt.size_bytes);
  shelf.receipts.emplace_hint(shelf.receipts.end(), job.number, std::move(receipt));
  job.submitted = true;
}

StatusOr<JobNumber> JobTable::find_repeat(const Tenant& tenant, const std::string& id,
                                          const std::string& digest) const {
  const Shelf& shelf = shelf_of(tenant);
  const auto found = shelf.chosen_ids.find(id);
  if (found == shelf.chosen_ids.end()) return JobNumber{0};
  if (shelf.receipts.at(found->second).digest == digest) return found->second;
  return error(reason::kJobIdInUse, "job ", quote(id),
               " is on record with another program; pick another id");
}

std::string JobTable::id_of(JobNumber number) const { return id_prefix_ + job_number_text(number); }

StatusOr<JobNumber> JobTable::find(const Tenant& tenant, const std::string& id) const {
  const Shelf& shelf = shelf_of(tenant);
  if (const auto found = shelf.chosen_ids.find(id); found != shelf.chosen_ids.end()) {
    return found->second;
  }
  if (id.starts_with(id_prefix_)) {
    const JobNumber number = parse_job_number(std::string_view{id}.substr(id_prefix_.size()));
    if (shelf.unended.contains(number) || shelf.receipts.contains(number)) return number;
  }
  return error(reason::kJobNotFound, "there is no job ", quote(id),
               "; a job is forgotten when it ends, or ", kJobRecordLifetime.count(),
               " minutes later if it was submitted, and when the server restarts");
}

JobInfo JobTable::describe(const JobRecord& job, Time now) const {
  JobInfo info;
  if (job.submitted) {
    info = shelf_of(job.sender.tenant).receipts.at(job.number).view.info;
  } else {
    info = {.id = id_of(job.number),
            .tenant = job.sender.tenant,
            .priority = job.program.priority,
            .summary = summary_of(job),
            .create_time = std::chrono::system_clock::now() - (Clock::now() - job.accepted)};
  }
  info.state = holds_devices(job) ? JobState::kRunning : JobState::kQueued;
  info.elapsed_seconds = to_seconds(now - job.accepted);
  return info;
}

JobView JobTable::view(const Tenant& tenant, JobNumber number, Time now) const {
  if (const RecordRef job = unended(tenant, number)) return {describe(*job, now)};
  return shelf_of(tenant).receipts.at(number).view;
}

StatusOr<JobPage> JobTable::list(const Tenant* tenant, const std::string& token, std::size_t size,
                                 Time now) const {
  const JobNumber after = parse_job_number(token);
  if (after == 0 && !token.empty()) {
    return error(reason::kBadRequest, quote(token), " is not a page token of ListJobs");
  }
  std::map<JobNumber, const Tenant*> found;
  const auto gather = [&](const Tenant& owner, const auto& jobs) {
    for (auto job = jobs.upper_bound(after); job != jobs.end(); ++job) {
      if (found.size() > size && job->first > found.rbegin()->first) break;
      found.emplace(job->first, &owner);
      if (found.size() > size + 1) found.erase(std::prev(found.end()));
    }
  };
  for (const auto& [owner, shelf] : shelves_) {
    if (tenant != nullptr && owner != *tenant) continue;
    gather(owner, shelf.unended);
    gather(owner, shelf.receipts);
  }
  JobPage page;
  if (found.size() > size) {
    found.erase(std::prev(found.end()));
    page.next_token = job_number_text(found.rbegin()->first);
  }
  for (const auto& [number, owner] : found) page.jobs.push_back(view(*owner, number, now).info);
  return page;
}

void JobTable::expire(Time now) {
  for (; !expiries_.empty() && expiries_.front().when <= now; expiries_.pop_front()) {
    const Expiry& expiry = expiries_.front();
    Shelf& shelf = shelves_.at(expiry.tenant);
    const auto receipt = shelf.receipts.extract(expiry.number);
    shelf.chosen_ids.erase(receipt.mapped().view.info.id);
    receipts_.give_back(expiry.tenant);
    receipt_bytes_.give_back(expiry.tenant, receipt.mapped().size_bytes);
  }
}

void JobTable::report(std::map<Tenant, TenantStatus>& tenants) const {
  for (const auto& [tenant, shelf] : shelves_) {
    if (!shelf.unended.empty()) tenants[tenant].jobs = shelf.unended.size();
  }
}

}  // namespace telemat
