#include "server/engine/merger.h"

#include <algorithm>
#include <bit>

#include "server/scheduler/value.h"

namespace telemat {

Merger::Kind Merger::kind_of(const JobRecord& job) {
  std::vector<const Value*> values;
  for (const JobRequest::Input& input : job.inputs) {
    if (const auto* value = std::get_if<ValueRef>(&input)) values.push_back(value->get());
  }
  return {job.recipe->number, job.program.priority, std::move(values)};
}

bool Merger::add(const RecordRef& job) {
  const std::optional<Stacking>& stacking = job->recipe->stacking;
  if (!stacking || job->program.explain) return false;
  for (const JobRequest::Input& input : job->inputs) {
    const auto* value = std::get_if<ValueRef>(&input);
    if (value == nullptr) continue;
    if (!(*value)->whole() || ((*value)->sharded() && needs_one_device(*job->recipe))) return false;
  }
  auto& [known, line] = *lines_.try_emplace(kind_of(*job)).first;
  line.kind = &known;
  // The host prepares one small batch while a device runs another. A second pass over a large
  // tensor would only halve the batches.
  line.most_running = stacking->small ? 2 * devices_ : 1;
  line.waiting.push_back(job);
  review(line);
  return true;
}

void Merger::remove(const RecordRef& job) {
  for (Batch& batch : retries_) std::erase(batch.jobs, job);
  const auto found = lines_.find(kind_of(*job));
  if (found == lines_.end()) return;
  Line& line = found->second;
  const auto place = std::ranges::find(line.waiting, job);
  if (place == line.waiting.end()) return;
  line.waiting.erase(place);
  if (line.waiting.empty() && std::exchange(line.open, false)) std::erase(open_, &line);
  review(line);
}

void Merger::review(Line& line) {
  if (line.waiting.empty()) {
    if (line.running == 0) lines_.erase(lines_.find(*line.kind));
  } else if (line.running < line.most_running && !std::exchange(line.open, true)) {
    open_.push_back(&line);
  }
}

Merger::Batch Merger::next_batch() {
  if (!retries_.empty()) {
    Batch batch = std::move(retries_.front());
    retries_.pop_front();
    return batch;
  }
  Line& line = *open_.front();
  open_.pop_front();
  line.open = false;
  const std::size_t count = std::min(line.waiting.size(), line.waiting[0]->recipe->stacking->most);
  const auto end = line.waiting.begin() + static_cast<std::ptrdiff_t>(count);
  Batch batch{{std::move_iterator(line.waiting.begin()), std::move_iterator(end)}, &line};
  line.waiting.erase(line.waiting.begin(), end);
  ++line.running;
  review(line);
  return batch;
}

void Merger::ended(const Batch& batch) {
  if (batch.line == nullptr) return;
  --batch.line->running;
  review(*batch.line);
}

void Merger::split(const Batch& batch) {
  const auto middle = batch.jobs.begin() + std::ssize(batch.jobs) / 2;
  retries_.push_back({std::vector(batch.jobs.begin(), middle)});
  retries_.push_back({std::vector(middle, batch.jobs.end())});
}

bool needs_one_device(const Recipe& recipe) {
  return !recipe.program.batchable && !recipe.stacking->exact_across_devices;
}

std::size_t padded_count(std::size_t count, const Stacking& stacking) {
  const std::size_t granule = std::max<std::size_t>(std::bit_floor(count) / 8, 1);
  return std::min((count + granule - 1) / granule * granule, stacking.most);
}

std::vector<JobRequest::Input> stacked_inputs(std::span<const RecordRef> jobs, std::size_t count) {
  std::vector<JobRequest::Input> inputs = jobs[0]->inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!std::holds_alternative<InlineTensor>(jobs[0]->program.inputs[i])) continue;
    auto& parts = inputs[i].emplace<JobRequest::Gathered>();
    parts.reserve(count);
    for (const RecordRef& job : jobs) {
      const auto& operand = std::get<InlineTensor>(job->program.inputs[i]);
      parts.push_back({{}, operand.bytes, operand.owner});
    }
    parts.resize(count, parts.back());
  }
  return inputs;
}

void answer_each(std::span<const RecordRef> jobs, std::size_t count, const JobOutcome& outcome) {
  const Recipe& recipe = *jobs[0]->recipe;
  for (std::size_t place = 0; place < jobs.size(); ++place) {
    JobRecord& job = *jobs[place];
    if (!job.done) continue;
    JobResult result{{}, outcome.report};
    result.report.queue_seconds =
        std::max(outcome.report.queue_seconds - to_seconds(job.accepted - jobs[0]->accepted), 0.0);
    for (std::size_t i = 0; i < outcome.outputs.size(); ++i) {
      const Output& output = recipe.program.outputs[i];
      const JobOutcome::Output& stacked = outcome.outputs[i];
      const std::span<const std::byte> all =
          stacked.bytes != nullptr ? std::as_bytes(std::span{*stacked.bytes}) : stacked.lent;
      const auto part = all.subspan(all.size() / count * place, all.size() / count);
      // A copy, or one reply that goes unread would hold the bytes of them all.
      const auto own = std::make_shared<std::vector<std::byte>>(part.begin(), part.end());
      result.items.push_back({.tensor = {recipe.types[output.value].tensor, *own, own},
                              .as_numbers = std::get<Reply>(output.destination).as_numbers});
    }
    std::exchange(job.done, nullptr)(std::move(result));
  }
}

}  // namespace telemat
