#include "server/scheduler/placement.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "server/plan/estimate.h"
#include "server/plan/planner.h"
#include "server/scheduler/value.h"

namespace telemat {
namespace {

/// Each choice costs a plan's time and memory, so a very long job gets no second.
constexpr std::size_t kMostStepsToPlanAgain = std::size_t{1} << 14;

bool holds(const InputSite& site, std::size_t device) {
  return site.extents[0].device == device || std::ranges::count(site.replicas, device) > 0;
}

class Placer {
 public:
  Placer(const Fleet& fleet, PlanCache& plans, const JobRequest& request, Placing& placing)
      : fleet_(fleet),
        plans_(plans),
        request_(request),
        placing_(placing),
        setting_(placing.setting ? *placing.setting : setting_for(fleet, request)) {}

  /// If so, what `run` gave means nothing.
  bool awaits_plan() const { return awaits_plan_; }
  std::size_t home() const { return setting_.home; }

  StatusOr<PlanRef> run() {
    if (request_.device || fleet_.devices.size() == 1) {
      setting_.home = request_.device.value_or(0);
      setting_.value_bytes = fleet_.devices[setting_.home].memory.capacity_bytes();
      return plan_for(setting_);
    }
    std::set<const Value*> seen;
    for (std::size_t input = 0; input < request_.inputs.size(); ++input) {
      if (seen.insert(request_.resident(input)).second) distinct_inputs_.push_back(input);
    }
    if (placing_.devices.empty()) look_at_devices();
    const std::vector<std::size_t> homes = ranked_homes();
    ASSIGN_OR_RETURN(PlanRef best, plan_at(homes[0]));
    if (!is_small(best->plan()) && !fits_an_empty_node()) {
      setting_.spread_over = not_half_full_of_an_input();
      ASSIGN_OR_RETURN(best, plan_at(homes[0]));
    }
    if (has_room(best->plan()) || best->plan().steps.size() > kMostStepsToPlanAgain) return best;
    return second_choice(best->plan(), homes).value_or(std::move(best));
  }

 private:
  /// How full the node is decides where the parts of a job go, but their number only if it has no
  /// sums, whose order that would change.
  std::optional<PlanRef> second_choice(const Plan& first, std::span<const std::size_t> homes) {
    const auto attempt = [&](std::size_t home) -> std::optional<PlanRef> {
      StatusOr<PlanRef> plan = plan_at(home);
      return plan.ok() && has_room((*plan)->plan()) ? std::optional(*std::move(plan))
                                                    : std::nullopt;
    };
    const std::vector<std::size_t> roomy = roomiest();
    setting_.crowded = true;
    if (roomy.size() > 1) setting_.shard_over = roomy;
    std::size_t replaced = 0;
    for (std::size_t& device : setting_.spread_over) {
      if (std::ranges::count(roomy, device) == 0) device = roomy[replaced++ % roomy.size()];
    }

    // The next best home that looks large enough, and then the one that has the most room.
    const std::size_t needed = first.demands[first.home].peak_bytes + placing_.scratch_bytes;
    const auto room = [&](std::size_t device) { return room_on(device); };
    const auto next =
        std::ranges::find_if(homes, [&](std::size_t home) { return room(home) >= needed; });
    const std::size_t emptiest = std::ranges::max(homes, {}, room);
    std::optional<PlanRef> plan;
    if (next != homes.end() && *next != emptiest) plan = attempt(*next);
    if (!plan) plan = attempt(emptiest);
    if (plan || has_sums(first)) return plan;
    setting_.spread_over = roomy;
    return attempt(emptiest);
  }

  void look_at_devices() {
    placing_.devices.reserve(fleet_.devices.size());
    for (const DeviceState& state : fleet_.devices) {
      placing_.devices.push_back({state.load_seconds(), state.room_bytes()});
    }
    for (const std::size_t input : distinct_inputs_) {
      const Value* value = request_.resident(input);
      if (value == nullptr || !value->lacks_room()) continue;
      for (const auto& [device, bytes] : value->extents())
        placing_.devices[device].returning_bytes += allocated_size(bytes.size_bytes);
    }
  }

  /// Once its inputs have returned.
  std::size_t room_on(std::size_t device) const {
    const Placing::Sight& sight = placing_.devices[device];
    return sight.room_bytes - std::min(sight.room_bytes, sight.returning_bytes);
  }

  StatusOr<PlanRef> plan_for(const PlanSetting& setting) {
    if (awaits_plan_) return absl::CancelledError();
    StatusOr<PlanRef> plan = plans_.get(request_, setting, placing_.orders);
    awaits_plan_ = is_unfinished(plan.status());
    return plan;
  }

  StatusOr<PlanRef> plan_at(std::size_t home) {
    setting_.home = home;
    return plan_for(setting_);
  }

  /// By device, the bytes of the inputs' extents, with a value that is listed twice counted once.
  std::vector<std::size_t> input_bytes(const PlanSetting& setting) const {
    std::vector<std::size_t> bytes(setting.rates.size());
    for (const std::size_t input : distinct_inputs_) {
      for (const Extent& extent : setting.inputs[input].extents)
        bytes[extent.device] += extent.bytes.size_bytes;
    }
    return bytes;
  }

  /// First those that hold about the most of the operands, and within that, by how soon the job
  /// could start there.
  std::vector<std::size_t> ranked_homes() const {
    std::vector<std::size_t> held = input_bytes(setting_);
    std::vector<double> delay;
    for (const DeviceState& state : fleet_.devices) {
      delay.push_back(placing_.devices[state.index].load_seconds);
      for (const std::size_t input : distinct_inputs_) {
        const InputSite& site = setting_.inputs[input];
        if (site.extents.size() != 1) continue;
        const std::size_t size = site.extents[0].bytes.size_bytes;
        if (!holds(site, state.index))
          delay.back() += peer_copy_seconds(size, state.device.rates());
        held[state.index] += size * std::ranges::count(site.replicas, state.index);
      }
    }
    const std::size_t most = std::ranges::max(held);
    std::vector<std::size_t> homes(held.size());
    std::iota(homes.begin(), homes.end(), 0);
    std::ranges::sort(homes, {}, [&](std::size_t device) {
      return std::tuple{held[device] < most - most / 8, delay[device],
                        ~placing_.devices[device].room_bytes, device};
    });
    return homes;
  }

  bool has_room(const Plan& plan) const {
    return std::ranges::all_of(fleet_.devices, [&](const DeviceState& state) {
      const std::size_t peak = plan.demands[state.index].peak_bytes;
      return peak == 0 || peak + placing_.scratch_bytes <= room_on(state.index);
    });
  }

  static bool has_sums(const Plan& plan) {
    return std::ranges::any_of(plan.steps, [](const Step& step) {
      const auto* launch = std::get_if<Launch>(&step.action);
      return launch != nullptr && !std::holds_alternative<MapKernel>(launch->kernel);
    });
  }

  /// So far within one device that no other placement of it could fail to fit.
  bool is_small(const Plan& plan) const {
    std::size_t total = 0;
    for (const std::size_t bytes : input_bytes(setting_)) total += bytes;
    for (const Demand& demand : plan.demands) total += demand.peak_bytes;
    return total <= setting_.device_bytes / 4;
  }

  /// With all its unsharded inputs on one device. Whether a job is spread changes the order of its
  /// sums, so it must not depend on where they happen to be, or on what else is on the node.
  bool fits_an_empty_node() {
    PlanSetting ideal = setting_;
    ideal.home = 0;
    for (InputSite& site : ideal.inputs) {
      if (site.extents.size() == 1) site = {{{0, site.extents[0].bytes}}};
      site.arriving = false;
    }
    const StatusOr<PlanRef> plan = plan_for(ideal);
    if (!plan.ok()) return false;
    const std::vector<std::size_t> inputs = input_bytes(ideal);
    const std::size_t usable =
        ideal.device_bytes - ideal.most_scratch_bytes();  // The rest is for scratch.
    for (std::size_t device = 0; device < inputs.size(); ++device) {
      const std::size_t peak = (*plan)->plan().demands[device].peak_bytes;
      if (peak > 0 && inputs[device] + peak > usable) return false;
    }
    return true;
  }

  /// One device is left out for each such input, wherever it is, so that their number is fixed.
  std::vector<std::size_t> not_half_full_of_an_input() const {
    std::vector<std::size_t> holders;
    for (const std::size_t input : distinct_inputs_) {
      const std::vector<Extent>& extents = setting_.inputs[input].extents;
      if (extents.size() == 1 && extents[0].bytes.size_bytes > setting_.device_bytes / 2)
        holders.push_back(extents[0].device);
    }
    std::vector<std::size_t> devices(fleet_.devices.size());
    std::iota(devices.begin(), devices.end(), 0);
    if (holders.size() >= devices.size()) return devices;
    std::ranges::sort(devices, {}, [&](std::size_t device) {
      return std::pair{std::ranges::count(holders, device), device};
    });
    devices.resize(devices.size() - holders.size());
    return devices;
  }

  std::vector<std::size_t> roomiest() const {
    const std::vector<Placing::Sight>& sights = placing_.devices;
    const std::size_t most = std::ranges::max(sights, {}, &Placing::Sight::room_bytes).room_bytes;
    std::vector<std::size_t> devices;
    for (std::size_t device = 0; device < sights.size(); ++device) {
      if (sights[device].room_bytes >= most / 2) devices.push_back(device);
    }
    return devices;
  }

  const Fleet& fleet_;
  PlanCache& plans_;
  const JobRequest& request_;
  Placing& placing_;
  PlanSetting setting_;
  std::vector<std::size_t> distinct_inputs_;
  bool awaits_plan_ = false;
};

}  // namespace

PlanSetting setting_for(const Fleet& fleet, const JobRequest& request) {
  PlanSetting setting{
      .rates = {}, .inputs = std::vector<InputSite>(request.inputs.size()), .value_bytes = 0};
  for (const DeviceState& state : fleet.devices) {
    setting.rates.push_back(state.device.rates());
    setting.device_bytes = std::min(setting.device_bytes, state.memory.capacity_bytes());
    setting.value_bytes += state.memory.capacity_bytes();
  }
  // A GPU's capacity comes from its free memory, which is a little different at each start.
  setting.device_bytes &=
      ~(std::max<std::size_t>(std::bit_floor(setting.device_bytes) / 32, 1) - 1);
  for (std::size_t input = 0; input < request.inputs.size(); ++input) {
    Value* value = request.resident(input);
    if (value == nullptr) continue;
    setting.inputs[input].extents = value->extents();
    setting.inputs[input].arriving = !value->whole();
    for (const auto& [device, replica] : value->replicas()) {
      if (replica.memory != nullptr) setting.inputs[input].replicas.push_back(device);
    }
  }
  return setting;
}

StatusOr<PlanRef> place(const Fleet& fleet, PlanCache& plans, JobRequest& request,
                        std::size_t scratch_bytes) {
  const std::shared_ptr<Placing> begun = std::move(request.placing);
  Placing placing = begun != nullptr ? std::move(*begun) : Placing{scratch_bytes};
  Placer placer(fleet, plans, request, placing);
  StatusOr<PlanRef> plan = placer.run();
  if (!placer.awaits_plan()) return plan;
  if (!placing.setting) placing.setting = setting_for(fleet, request);
  request.placing = std::make_shared<Placing>(std::move(placing));
  return std::make_shared<PreparedPlan>(
      Plan{.home = placer.home(), .demands = std::vector<Demand>(fleet.devices.size())});
}

std::vector<Miss> misses_of(const Fleet& fleet, const JobRequest& request, const Plan& plan) {
  if (fleet.devices.size() == 1) return {};
  // By value and not by input, so that a job that lists a value twice counts once.
  std::map<std::pair<const Value*, std::size_t>, std::size_t> positions;
  std::vector<Miss> misses;
  const auto note = [&](const PlannedBuffer& buffer, std::size_t device, double seconds) {
    if (!buffer.resident || buffer.size_bytes == 0) return;
    const Value* value = request.resident(buffer.resident->input);
    if (value->sharded() || value->extents()[0].device == device) return;
    const auto [at, fresh] = positions.try_emplace({value, device}, misses.size());
    if (fresh) misses.push_back({buffer.resident->input, device});
    misses[at->second].seconds += seconds;
  };
  bool alone = !request.device;
  for (const Step& step : plan.steps) {
    alone = alone && step.device == plan.home;
    if (std::holds_alternative<CopyAcross>(step.action)) {
      note(plan.buffers[step.reads[0].buffer], step.device, step.seconds);
    }
  }
  const DeviceState& idlest =
      *std::ranges::min_element(fleet.devices, {}, &DeviceState::load_seconds);
  const double wait = fleet.devices[plan.home].load_seconds() - idlest.load_seconds();
  if (alone && wait > 0 && !plan.steps.empty()) {
    for (const PlannedBuffer& buffer : plan.buffers) {
      if (buffer.device == plan.home) note(buffer, idlest.index, wait);
    }
  }
  return misses;
}

}  // namespace telemat
