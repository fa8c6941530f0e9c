#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "server/engine/job_record.h"

namespace telemat {

/// Forms batches of the jobs that have one recipe and priority, and read the same tensors. A job
/// waits only while earlier batches of its own kind keep the devices busy. It starts and answers
/// nothing itself.
class Merger {
  struct Line;

 public:
  struct Batch {
    std::vector<RecordRef> jobs;
    Line* line = nullptr;  ///< Null for jobs that are trying again.
  };

  explicit Merger(std::size_t devices) : devices_(devices) {}

  /// Takes a job whose inputs are known, if it is one that may be merged.
  bool add(const RecordRef& job);
  /// Forgets a job that waits here, and still has its inputs.
  void remove(const RecordRef& job);

  bool has_batch() const { return !open_.empty() || !retries_.empty(); }
  /// There must be one, but if it is trying again it may be empty. Call `ended` once it has, well
  /// or badly.
  Batch next_batch();
  void ended(const Batch& batch);
  /// Its jobs come again in two batches, so that no job fails for another's fault.
  void split(const Batch& batch);

 private:
  using Kind = std::tuple<std::uint64_t, int, std::vector<const Value*>>;

  struct Line {
    const Kind* kind = nullptr;
    std::size_t most_running = 1;
    std::size_t running = 0;
    bool open = false;  ///< It is in `open_`.
    std::deque<RecordRef> waiting{};
  };

  static Kind kind_of(const JobRecord& job);
  void review(Line& line);

  std::size_t devices_;
  std::map<Kind, Line> lines_;
  std::deque<Line*> open_;  ///< Those that have a batch to start.
  std::deque<Batch> retries_;
};

/// Whether its merged jobs keep their bits only if the work is not dealt to several devices.
bool needs_one_device(const Recipe& recipe);

/// The size of the stack for `count` jobs. It has few values, so that plans are reused.
std::size_t padded_count(std::size_t count, const Stacking& stacking);

/// The inputs of the stacked program. The last job fills the places that are left over.
std::vector<JobRequest::Input> stacked_inputs(std::span<const RecordRef> jobs, std::size_t count);

/// Gives each job that is unanswered its part of the outcome. Not under the engine's lock.
void answer_each(std::span<const RecordRef> jobs, std::size_t count, const JobOutcome& outcome);

}  // namespace telemat
