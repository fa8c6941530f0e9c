#include "tests/support/rig.h"

#include <algorithm>

#include "server/plan/planner.h"
#include "tests/support/expect.h"

namespace telemat::testing {
namespace {

const JobOutcome& success(const Answer& answer) {
  if (answer.reason() != "OK")
    must(answer.outcome ? answer.outcome->status() : absl::UnknownError("unanswered"));
  return *answer.outcome.value();
}

}  // namespace

const JobReport& Answer::report() const { return success(*this).report; }

std::span<const std::byte> Answer::bytes(std::size_t output) const {
  const auto& text = success(*this).outputs.at(output).bytes;
  return text == nullptr ? std::span<const std::byte>() : std::as_bytes(std::span{*text});
}

Held Answer::held(std::size_t output) const {
  return {types.at(output), success(*this).outputs.at(output).value};
}

std::string Answer::reason() const { return outcome ? reason_in(*outcome) : "unanswered"; }

Rig::Rig(Simulation::Options options, const SchedulerOptions& pools)
    : simulation_(std::move(options)),
      chunk_bytes_(std::min(pools.transfer_bytes / 4, kLargestChunkBytes)),
      scheduler_(must(Scheduler::open(devices_, pools))) {
  scheduler_->delegate_to(
      [this](std::function<void()> work) { host_work_.push_back(std::move(work)); });
}

ServerStatus Rig::status() const {
  ServerStatus status;
  status.devices.resize(devices_.size());
  scheduler_->report(status);
  return status;
}

TenantStatus Rig::status_of(const Tenant& tenant) const {
  std::map<Tenant, TenantStatus> tenants;
  scheduler_->report(tenants);
  return tenants[tenant];
}

const Answer& Rig::submit(const Task& task) {
  Program program{{}, task.nodes, task.outputs, task.device};
  if (task.outputs.empty()) program.outputs = {{task.inputs.size() + task.nodes.size() - 1}};
  JobRequest request{.sender = {task.tenant}, .device = task.device, .signals = task.signals};
  std::vector<ValueType> types;
  for (const auto& input : task.inputs) {
    const auto add = [&](Input source, ValueType type, JobRequest::Input value) {
      program.inputs.push_back(std::move(source));
      types.push_back(std::move(type));
      request.inputs.push_back(std::move(value));
    };
    std::visit(Overloaded{[&](const InlineTensor& tensor) { add(tensor, {tensor.type}, tensor); },
                          [&](const Scalar& scalar) { add(scalar, ValueType::of(scalar), {}); },
                          [&](const Held& held) { add(TensorRef{}, {held.type}, held.value); }},
               input);
  }
  types = must(infer(program, types));

  Answer& answer = answers_.emplace_back();
  for (const Output& output : program.outputs) answer.types.push_back(types[output.value].tensor);
  request.plan = [program, types, before = task.adjust_setting,
                  after = task.adjust_plan](PlanSetting setting) {
    if (before) before(setting);
    StatusOr<Plan> plan = make_plan(program, types, setting);
    if (after && plan.ok()) after(*plan);
    return plan;
  };
  request.done = [&answer](StatusOr<JobOutcome> outcome) {
    ++answer.times;
    answer.outcome = std::move(outcome);
  };
  scheduler_->submit(std::move(request));
  advance();
  return answer;
}

const Answer& Rig::run(const Task& task) {
  const Answer& answer = submit(task);
  settle();
  return answer;
}

void Rig::send(const ValueRef& value, const InlineTensor& tensor, ByteRange range) {
  if (range.size_bytes == 0) return;
  scheduler_->stage(kRigTenant, value, {range.offset, std::min(range.size_bytes, chunk_bytes_)},
                    [=, this](StatusOr<Scheduler::Chunk> chunk) {
                      if (chunk.ok())
                        return staged_.push_back({value, tensor, range, *std::move(chunk)});
                      value->fail(chunk.status());
                    });
}

Held Rig::upload(const InlineTensor& tensor, const Placement& placement, const Tenant& tenant) {
  Held held{tensor.type, must(scheduler_->allocate(tenant, tensor.type, placement))};
  send(held.value, tensor, {0, tensor.bytes.size()});
  settle();
  return held;
}

std::vector<std::byte> Rig::download(const Held& held) {
  std::vector<std::byte> bytes;
  while (bytes.size() < held.type.size_bytes()) {
    StatusOr<Scheduler::Chunk> chunk;
    const std::size_t size = std::min(held.type.size_bytes() - bytes.size(), chunk_bytes_);
    scheduler_->read(kRigTenant, held.value, {bytes.size(), size},
                     [&](auto lent) { chunk = std::move(lent); });
    settle();
    std::ranges::copy(must(std::move(chunk))->bytes(), std::back_inserter(bytes));
  }
  return bytes;
}

Pace Rig::advance() {
  Pace pace = scheduler_->advance({});
  while (!staged_.empty()) {
    for (auto& [value, tensor, range, chunk] : std::exchange(staged_, {})) {
      const std::size_t size = chunk->bytes().size();
      std::ranges::copy(tensor.bytes.subspan(range.offset, size), chunk->bytes().begin());
      scheduler_->write(value, range.offset, std::move(chunk));
      send(value, tensor, {range.offset + size, range.size_bytes - size});
    }
    pace = scheduler_->advance({});
  }
  return pace;
}

bool Rig::step_host() {
  if (host_work_.empty()) return false;
  host_work_.front()();
  host_work_.pop_front();
  return true;
}

void Rig::settle() {
  while (advance() != Pace::kIdle) {
    simulation_.run_all();
    while (step_host()) {
    }
  }
}

void Rig::stop() {
  forget();
  scheduler_.reset();
}

}  // namespace telemat::testing
