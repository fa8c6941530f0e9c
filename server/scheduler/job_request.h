// What the scheduler is given for a job, and what it gives back.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "core/clock.h"
#include "core/request.h"
#include "server/plan/setting.h"
#include "server/scheduler/staging.h"

namespace telemat {

struct JobOutcome {
  struct Output {
    ValueRef value{};                      ///< If it is kept.
    std::shared_ptr<std::string> bytes{};  ///< If it was copied out.
    std::span<const std::byte> lent{};     ///< Instead, within `pinned`.
  };
  std::vector<Output> outputs;
  JobReport report;
  std::optional<Explanation> explanation{};  ///< Instead of the others.
  /// Only for a merged job, whose replies are cut out of it. It must go under the scheduler's lock.
  std::unique_ptr<Staging> pinned{};
};

/// What the scheduler and a job's owner tell each other while it is unanswered.
struct JobSignals {
  /// The owner sets it. The job then queues no more steps, and fails with it once those on the
  /// devices have finished. It is in time unless the job has been answered.
  Status stop{};
  bool running = false;  ///< The scheduler sets it once the job holds its memory.
};

struct Placing;

struct JobRequest {
  /// An inline operand in parts. Their types are not set.
  using Gathered = std::vector<InlineTensor>;
  /// What the scheduler needs of each program input; nothing for a scalar.
  using Input = std::variant<std::monostate, InlineTensor, ValueRef, Gathered>;

  Sender sender;
  /// Called for each placement that is considered, and again if that ceases to be possible.
  std::function<StatusOr<Plan>(PlanSetting)> plan;
  std::vector<Input> inputs;
  std::optional<std::uint32_t> device;  ///< The one that the client has named.
  Time accepted;
  Completion<JobOutcome> done;
  bool explain = false;  ///< It ends once its kernels are ready, and reads none of its inputs.
  /// If not 0, all requests with this number have the same `plan`, whose results may be kept.
  std::uint64_t recipe = 0;
  std::uint32_t merged_jobs = 1;  ///< The clients' jobs that it stands for.
  /// Given a kept output's value, still pending, once its first rows are final.
  std::function<void(std::size_t output, const ValueRef&)> show{};
  /// If set, it is handed long copies on the host, to run soon and outside the scheduler's lock.
  std::function<void(std::function<void()>)> delegate{};
  int priority = 0;
  std::shared_ptr<JobSignals> signals{};  ///< May be null.
  /// If set, it is handed long calls of `plan`, to run on another thread in the sender's turn.
  std::function<void(const Sender&, std::function<void()>)> plan_apart{};
  std::shared_ptr<Placing> placing{};  ///< The scheduler's, while it awaits such a call.

  /// Null unless that input is on the server.
  Value* resident(std::size_t input) const {
    const auto* value = std::get_if<ValueRef>(&inputs[input]);
    return value != nullptr ? value->get() : nullptr;
  }
};

}  // namespace telemat
