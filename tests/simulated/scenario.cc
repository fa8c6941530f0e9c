#include "tests/simulated/scenario.h"

#include <algorithm>

namespace telemat::testing {
namespace {

constexpr int kActions = 60;

SchedulerOptions pools(bool peer_access) {
  SchedulerOptions options = Rig::kSmallPools;
  options.job_bytes *= 4;
  options.peer_access = peer_access;
  return options;
}

void count_kind(const Launch& launch, Scenario::Tally& tally) {
  const auto count = [&](const char* what, bool happened = true) {
    if (happened) ++tally[what];
  };
  std::visit(
      Overloaded{[&](const MapKernel&) {
                   count("maps with gaps in their output", output_footprint(launch).size() > 1);
                 },
                 [&](const ReduceKernel& reduce) {
                   count("fused reductions", reduce.group.nodes.size() > 2);
                 },
                 [&](const CombineKernel& combine) {
                   count(combine.finish ? "reductions in parts" : "reductions in tiles");
                 },
                 [&](const ProductKernel& product) {
                   count("products that accumulate", product.accumulate);
                   count("products with a bias", launch.inputs.size() > 2);
                   count("products with a floor", product.floor.has_value());
                 },
                 [&](const TopKernel& top) { count("fused rankings", top.group.nodes.size() > 2); },
                 [&](const MergeTopKernel&) { count("rankings in parts"); },
                 [&](const SegmentKernel&) { count("segment sums"); }},
      launch.kernel);
  count("lookups", std::ranges::count(launch.inputs, Role::kTable, &Layout::role) > 0);
}

bool settles_truly(const Plan& plan) {
  std::vector<std::uint64_t> settled(plan.buffers.size());
  for (const Step& step : plan.steps) {
    if (!step.write) continue;
    const auto& [buffer, bytes] = *step.write;
    if (bytes.offset < settled[buffer]) return false;
    if (step.settled_bytes == 0) continue;
    if (step.settled_bytes <= settled[buffer] || !plan.buffers[buffer].kept) return false;
    settled[buffer] = step.settled_bytes;
  }
  return true;
}

}  // namespace

Scenario::Scenario(std::uint64_t seed, Tally& tally)
    : maker_(seed, seed % 16 == 0 ? 76 : 20),
      tally_(tally),
      rig_(node_, pools(!maker_.one_in(10))) {}

Simulation::Options Scenario::choose_node() {
  Simulation::Options node{
      .devices = 1 + maker_.below(6),
      .capacity_bytes = tight_ ? std::size_t{1536} << maker_.below(5) : std::size_t{4} << 20,
      .seed = maker_.below(1 << 30)};
  node.rates.launch_seconds = 1e-8;
  node.rates.slice_seconds = maker_.one_in(2) ? 2e-7 : 1e-3;
  node.rates.in_place_bytes = maker_.one_in(2) ? 0 : std::size_t{64} << maker_.below(8);
  node.rates.piece_bytes = std::size_t{32} << maker_.below(8);
  const std::size_t rarity = 1 + maker_.below(6);
  for (std::size_t pair = 0; pair < node.devices * node.devices; ++pair) {
    if (!maker_.one_in(rarity)) continue;
    node.flaws[{pair / node.devices, pair % node.devices}] =
        static_cast<Simulation::Flaw>(maker_.below(2));
  }
  return node;
}

void Scenario::expect(bool holds, const std::string& otherwise) {
  if (!holds) faults_.push_back(otherwise);
}

void Scenario::inject_failure() {
  using Call = Simulation::Call;
  const Call call =
      std::array{Call::kAllocate, Call::kCopy, Call::kLaunch, Call::kPoll}.at(maker_.below(4));
  const bool lost = call == Call::kPoll || maker_.one_in(5);
  rig_.simulation().fail(call, maker_.below(call == Call::kPoll ? 400 : 40),
                         error(lost ? reason::kDeviceFault : reason::kInternalError, "injected"));
}

void Scenario::start_upload() {
  const Plain plain = maker_.tensor();
  Placement placement{.shard = maker_.one_in(tight_ ? 4 : 2)};
  if (!placement.shard && maker_.one_in(3)) placement.device = maker_.below(node_.devices);
  const StatusOr<ValueRef> value = rig_.scheduler().allocate(kRigTenant, plain.type, placement);
  if (!value.ok()) return check_failure(value.status());
  if (!placement.shard && (*value)->sharded()) ++tally_["uploads sharded for want of room"];
  if (!(*value)->has_memory()) ++tally_["uploads that waited for memory"];
  tensors_.push_back({plain, {plain.type, *value}});
  const std::size_t size = plain.type.size_bytes();
  const std::size_t cut = maker_.below(size + 1);
  for (const ByteRange range : {ByteRange{0, cut}, ByteRange{cut, size - cut}}) {
    unsent_.emplace_back(
        [this, range, to = *value, tensor = plain.tensor()] { rig_.send(to, tensor, range); });
  }
}

void Scenario::send_a_piece() {
  if (unsent_.empty()) return;
  std::swap(unsent_[maker_.below(unsent_.size())], unsent_.back());
  unsent_.back()();
  unsent_.pop_back();
}

void Scenario::submit_job() {
  Task task;
  std::vector<Plain> inputs;
  for (std::size_t count = 1 + maker_.below(3); count > 0; --count) {
    if (tensors_.empty() || maker_.one_in(6)) {
      task.inputs.emplace_back(inputs.emplace_back(maker_.tensor()).tensor());
    } else {
      const Known& known = tensors_[maker_.below(tensors_.size())];
      inputs.push_back(known.expected);
      task.inputs.emplace_back(known.held);
    }
  }
  const RandomProgram program = maker_.program(std::move(inputs), kNumbers);
  task.inputs.insert(task.inputs.end(), program.numbers.begin(), program.numbers.end());
  task.inputs.emplace_back(program.scalar);
  task.nodes = program.nodes;
  std::vector<Plain> expected;
  for (const std::size_t value : program.outputs) {
    const bool kept = maker_.one_in(3) || expected.size() >= 6;
    task.outputs.push_back({value, kept ? kKept : Reply{}, kept && maker_.one_in(3)});
    expected.push_back(program.values[value]);
  }
  if (maker_.one_in(6)) task.device = maker_.below(node_.devices);
  // A node with room to spare is told that it has less, so that its panels are many.
  const std::size_t told =
      tight_ || maker_.one_in(3) ? SIZE_MAX : std::size_t{2048} << maker_.below(5);
  task.adjust_setting = [&tally = tally_, told](PlanSetting& setting) {
    setting.device_bytes = std::min(setting.device_bytes, told);
    if (setting.spreads()) ++tally["plans that spread a job"];
  };
  task.adjust_plan = [this, &tally = tally_](const Plan& plan) {
    expect(settles_truly(plan), "a step writes bytes that had settled");
    for (const Step& step : plan.steps)
      tally["steps that settle rows"] += step.settled_bytes > 0 ? 1 : 0;
    for (const PlannedBuffer& buffer : plan.buffers) {
      if (buffer.in_place())
        ++tally[buffer.inline_input ? "operands in place" : "replies in place"];
    }
    tally["plans that read a replica"] +=
        std::ranges::any_of(
            plan.buffers,
            [](const PlannedBuffer& buffer) { return buffer.resident && buffer.resident->replica; })
            ? 1
            : 0;
  };
  do {
    jobs_.push_back({expected, &rig_.submit(task)});
  } while (maker_.one_in(4));
}

void Scenario::check_failure(const Status& status) {
  const bool injected =
      failing_ && std::string(status.message()).find("injected") != std::string::npos;
  expect(injected || (tight_ && has_reason(status, reason::kOutOfMemory)), status.ToString());
  ++tally_[reason_of(status)];
}

void Scenario::check_answers() {
  for (Sent& job : jobs_) {
    const Answer& answer = *job.answer;
    if (job.checked || !answer.outcome) continue;
    job.checked = true;
    if (!answer.outcome->ok()) {
      check_failure(answer.outcome->status());
      continue;
    }
    ++tally_["right answers"];
    tally_["jobs on several devices"] += answer.report().devices.size() > 1 ? 1 : 0;
    for (std::size_t i = 0; i < job.expected.size(); ++i) {
      if (answer.held(i).value != nullptr) {
        if (job.expected[i].exact) tensors_.push_back({job.expected[i], answer.held(i)});
        continue;
      }
      const std::string difference = job.expected[i].compare(answer.bytes(i));
      expect(difference.empty(), difference);
    }
  }
}

/// Those that were released early have been read only by jobs.
void Scenario::check_tensors() {
  for (const Sent& job : jobs_) {
    expect(job.answer->times == 1,
           absl::StrCat("a job was answered ", job.answer->times, " times"));
    for (std::size_t i = 0; job.answer->reason() == "OK" && i < job.expected.size(); ++i) {
      if (job.answer->held(i).value != nullptr)
        tensors_.push_back({job.expected[i], job.answer->held(i)});
    }
  }
  if (!rig_.scheduler().fault().ok()) return;
  for (const auto& [expected, held] : tensors_) {
    if (!held.value->failure().ok()) continue;
    const std::string difference = expected.compare(rig_.download(held));
    expect(difference.empty(), difference);
  }
}

void Scenario::check_all_is_back() {
  for (const PeerLink& link : rig_.status().links) {
    expect(!link.direct || !node_.flaws.contains({link.source, link.destination}),
           "a bad link is used");
    tally_[link.direct ? "bytes over direct links" : "bytes through the host"] += link.moved_bytes;
  }
  tensors_.clear();
  jobs_.clear();
  rig_.forget();
  // After a fault, what is queued keeps its memory until the scheduler goes.
  if (rig_.scheduler().fault().ok()) {
    for (const DeviceStatus& device : rig_.status().devices) {
      expect(device.memory_used_bytes + device.replica_bytes + device.pinned_used_bytes == 0,
             "memory is still counted");
    }
    expect(rig_.simulation().allocated_bytes() == 0, "memory is still allocated");
    for (std::uint32_t device = 0; device < node_.devices; ++device) {
      const TensorType all{DType::kUInt8, {static_cast<std::int64_t>(node_.capacity_bytes)}};
      expect(!tight_ || rig_.scheduler().allocate(kRigTenant, all, {device}).ok(),
             "room is still claimed");
    }
  }
  rig_.stop();
  expect(rig_.simulation().allocated_bytes() == 0, "memory outlives the scheduler");
}

std::vector<std::string> Scenario::play() {
  if (failing_) inject_failure();
  for (int action = 0; action < kActions; ++action) {
    const std::size_t kind = action < 2 ? 0 : maker_.below(20);
    if (kind < 2) {
      start_upload();
    } else if (kind < 5) {
      submit_job();
    } else if (kind < 11) {
      send_a_piece();
    } else if (kind < 12 && !tensors_.empty()) {
      tensors_.erase(tensors_.begin() + static_cast<std::ptrdiff_t>(maker_.below(tensors_.size())));
    }
    for (std::size_t steps = maker_.below(30); steps > 0 && rig_.simulation().step(); --steps) {
      if (maker_.one_in(4)) rig_.advance();
    }
    rig_.advance();
    check_answers();
  }
  while (!unsent_.empty()) send_a_piece();
  while (rig_.advance() != Pace::kIdle) {
    for (std::size_t steps = 1 + maker_.below(12); steps > 0; --steps) rig_.simulation().step();
  }
  check_answers();
  rig_.simulation().stop_failing();
  check_tensors();
  check_all_is_back();

  for (const auto& queued : rig_.simulation().launches()) count_kind(queued.launch, tally_);
  std::ranges::copy(rig_.simulation().violations(), std::back_inserter(faults_));
  return faults_;
}

}  // namespace telemat::testing
