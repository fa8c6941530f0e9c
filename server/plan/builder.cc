#include "server/plan/builder.h"

#include <algorithm>

#include "core/shape.h"
#include "server/plan/bookkeeping.h"
#include "server/plan/estimate.h"
#include "server/plan/in_place.h"
#include "server/plan/streaming.h"
#include "server/plan/tiling.h"

namespace telemat {
namespace {

constexpr std::size_t kMostSteps = std::size_t{1} << 18;
constexpr std::size_t kMostGroupNodes = std::size_t{1} << 19;
/// Each cut for a panel gives a step or more, and no operation lists its panels more than twice.
constexpr std::size_t kMostPanels = 2 * kMostSteps;

/// Longer copies are cut, so that they start on the first rows and other jobs get in between.
constexpr std::size_t kLongestCopyBytes = std::size_t{32} << 20;

std::size_t longest_copy_bytes(const Rates& rates) {
  const double bytes = 2 * rates.slice_seconds * rates.peer_bytes_per_second;
  return std::bit_floor(
      static_cast<std::size_t>(std::clamp<double>(bytes, kBufferAlignment, kLongestCopyBytes)));
}

std::vector<BufferId> buffers_of(std::span<const View> views) {
  std::vector<BufferId> buffers;
  for (const View& view : views) buffers.push_back(view.buffer);
  return buffers;
}

}  // namespace

PlanBuilder::PlanBuilder(const PlanSetting& setting) : setting_(setting) {
  plan_.home = setting.home;
  plan_.demands.resize(setting.rates.size());
}

BufferId PlanBuilder::add_buffer(const PlannedBuffer& buffer) {
  plan_.buffers.push_back(buffer);
  histories_.emplace_back();
  spend(1);
  return plan_.buffers.size() - 1;
}

View PlanBuilder::allocate(std::size_t device, const TensorType& type) {
  return {add_buffer({device, type.size_bytes()}), type, dense_strides(type.shape)};
}

View PlanBuilder::allocate(std::size_t device, const TensorType& type, const AxisList& order) {
  return {add_buffer({device, type.size_bytes()}), type, strides_in(type.shape, order)};
}

std::vector<View> PlanBuilder::resident(std::size_t input, const TensorType& type) {
  std::vector<View> views;
  for (const Shard& shard : shards_of(type, setting_.inputs[input].extents)) {
    TensorType part = type;
    if (!part.shape.empty()) part.shape[0] = shard.rows;
    views.push_back(allocate(shard.device, part));
    plan_.buffers.back().resident = InputExtent{input, views.size() - 1};
    histories_.back().streamed = setting_.inputs[input].arriving;
  }
  tensors_.insert(buffers_of(views));
  return views;
}

View PlanBuilder::inlined(std::size_t input, const TensorType& type) {
  View view = allocate(setting_.home, type);
  histories_.back() = {.inline_input = input, .unfilled = true};
  return view;
}

std::optional<View> PlanBuilder::held_on(View view, std::size_t device) {
  if (device_of(view) == device) return view;
  const std::pair key{view.buffer, device};
  if (!twins_.contains(key)) {
    PlannedBuffer twin{device, plan_.buffers[view.buffer].size_bytes,
                       plan_.buffers[view.buffer].resident};
    const std::optional<std::size_t> inline_input = histories_[view.buffer].inline_input;
    if (twin.resident &&
        std::ranges::count(setting_.inputs[twin.resident->input].replicas, device) > 0) {
      twin.resident->replica = true;
    } else if (!inline_input) {
      return std::nullopt;
    }
    twins_[key] = add_buffer(twin);
    histories_.back() = {.inline_input = inline_input, .unfilled = inline_input.has_value()};
  }
  view.buffer = twins_[key];
  return view;
}

View PlanBuilder::mirror(const View& view, std::size_t device, bool share) {
  const ByteRange bytes = region_of(view).bytes;
  const std::size_t lead = bytes.offset % kBufferAlignment;
  View twin = view;
  twin.buffer = add_buffer({device, lead + bytes.size_bytes});
  histories_.back().mirrors_input = is_input(view);
  twin.offset = static_cast<std::int64_t>(lead / size_of(view.type.dtype));
  copy(view, twin);
  if (share && covers(view)) twins_[{view.buffer, device}] = twin.buffer;
  return twin;
}

void PlanBuilder::copy(const View& from, const View& to) {
  if (!status().ok()) return;
  const ByteRange source = region_of(from).bytes;
  const std::uint64_t target = region_of(to).bytes.offset;
  const std::size_t device = device_of(to);
  const std::size_t longest = longest_copy_bytes(setting_.rates[device]);
  if (!affords(source.size_bytes / longest)) return;
  for (std::size_t done = 0; done < source.size_bytes; done += longest) {
    const std::size_t size = std::min(longest, source.size_bytes - done);
    add({.device = device,
         .action = CopyAcross{},
         .reads = {Region{from.buffer, {source.offset + done, size}}},
         .write = Region{to.buffer, {target + done, size}},
         .seconds = peer_copy_seconds(size, setting_.rates[device])});
  }
}

std::optional<double> PlanBuilder::tile_seconds(const Launch& launch, BufferId output,
                                                double times) {
  const Rates& rates = rates_of(output);
  const double slices = work_seconds(launch, rates) / rates.slice_seconds;
  if (slices <= 1 || !affords(static_cast<std::size_t>(std::min<double>(slices, kMostSteps)))) {
    return std::nullopt;
  }
  return telemat::tile_seconds(launch, rates, times);
}

void PlanBuilder::launch(const Launch& launch, const std::vector<BufferId>& inputs,
                         BufferId output) {
  const std::optional<double> seconds = tile_seconds(launch, output);
  if (!seconds) return launch_slices(launch, inputs, output);
  const Tiling tiling = output_tiling(launch, rates_of(output), *seconds);
  for (std::int64_t i = 0; i < tiling.count() && status().ok(); ++i) {
    launch_tile(restricted(launch, tiling.at(i)), inputs, output);
  }
}

void PlanBuilder::launch_slices(const Launch& launch, const std::vector<BufferId>& inputs,
                                BufferId output) {
  if (!status().ok()) return;
  std::vector<Launch> slices = slice(launch, rates_of(output));
  for (Launch& part : slices) launch_pieces(std::move(part), std::ssize(slices), inputs, output);
}

void PlanBuilder::launch_pieces(Launch part, std::int64_t parts,
                                const std::vector<BufferId>& inputs, BufferId output) {
  const Rates& rates = rates_of(output);
  const std::int64_t most = ceil_div(kMostRowPieces, parts);
  mark_whole_rows(part, most, rates);
  const std::int64_t row_bytes = streamed_row_bytes(part, inputs);
  if (row_bytes == 0 || plan_.steps.size() >= kMostStreamedSteps) {
    return launch_tile(std::move(part), inputs, output);
  }
  for (const Tile& rows : row_pieces(part, row_bytes, most, rates)) {
    launch_tile(restricted(part, 0, rows), inputs, output);
  }
  histories_[output].streamed = true;
}

/// The most that a row moves on by in any streamed input.
std::int64_t PlanBuilder::streamed_row_bytes(const Launch& launch,
                                             const std::vector<BufferId>& inputs) const {
  std::int64_t most = 0;
  for (std::size_t input = 0, next = 0; input < launch.inputs.size(); ++input) {
    if (launch.inputs[input].role == Role::kPositions) continue;
    if (histories_[inputs[next++]].streamed) most = std::max(most, bytes_per_row(launch, input));
  }
  return most;
}

void PlanBuilder::launch_tile(Launch launch, const std::vector<BufferId>& inputs, BufferId output) {
  const std::size_t device = plan_.buffers[output].device;
  Step step{.device = device,
            .write = Region{output, footprint(launch.output, launch.shape)},
            .seconds = estimate_seconds(launch, setting_.rates[device])};
  for (const Layout& input : launch.inputs) {
    if (input.role == Role::kPositions) continue;
    step.reads.push_back({inputs[step.reads.size()], footprint(input, launch.shape)});
  }
  if (const Group* group = group_of(launch.kernel)) {
    group_nodes_ += group->nodes.size();
    spend(group->nodes.size() / 8);
  }
  step.action = std::move(launch);
  add(std::move(step));
}

bool PlanBuilder::covers(const View& view) const {
  return view.type.size_bytes() == plan_.buffers[view.buffer].size_bytes;
}

bool PlanBuilder::is_input(const View& view) const {
  const History& history = histories_[view.buffer];
  return plan_.buffers[view.buffer].resident || history.inline_input || history.mirrors_input;
}

bool PlanBuilder::is_held(std::span<const View> views) const {
  return tensors_.contains(buffers_of(views)) &&
         std::ranges::all_of(views, [&](const View& view) { return covers(view); });
}

bool PlanBuilder::can_keep(const View& view) const {
  const PlannedBuffer& buffer = plan_.buffers[view.buffer];
  return covers(view) && !buffer.resident && !buffer.kept;
}

void PlanBuilder::keep(std::span<const View> views) {
  for (const View& view : views) {
    fill(view.buffer);
    plan_.buffers[view.buffer].kept = true;
  }
  tensors_.insert(plan_.outputs.emplace_back(buffers_of(views)));
}

void PlanBuilder::reply(std::span<const View> views) {
  for (const View& view : views) {
    const std::size_t size = view.type.size_bytes();
    if (size == 0) continue;
    add({.device = device_of(view),
         .action = CopyOut{plan_.outputs.size()},
         .reads = {region_of(view)},
         .seconds = host_copy_seconds(size, setting_.rates[device_of(view)])});
  }
  plan_.outputs.emplace_back();
}

void PlanBuilder::check(const View& greatest, RangeCheck check) {
  const std::size_t device = device_of(greatest);
  add({.device = device,
       .action = CopyOut{.check = plan_.checks.size()},
       .reads = {region_of(greatest)},
       .seconds = host_copy_seconds(sizeof(std::int64_t), setting_.rates[device])});
  plan_.checks.push_back(std::move(check));
}

void PlanBuilder::fill(BufferId id) {
  History& history = histories_[id];
  const PlannedBuffer& buffer = plan_.buffers[id];
  if (!std::exchange(history.unfilled, false) || buffer.size_bytes == 0) return;
  append({.device = buffer.device,
          .action = CopyIn{*history.inline_input},
          .write = Region{id, {0, buffer.size_bytes}},
          .seconds = host_copy_seconds(buffer.size_bytes, setting_.rates[buffer.device])});
}

void PlanBuilder::add(Step step) {
  for (const Region& read : step.reads) fill(read.buffer);
  append(std::move(step));
}

void PlanBuilder::append(Step step) {
  plan_.demands[step.device].seconds += step.seconds;
  plan_.steps.push_back(std::move(step));
  spend(2);
}

std::vector<Tile> PlanBuilder::panels(Tile range, std::size_t bytes_per_index,
                                      std::size_t most_bytes) {
  const std::int64_t length = panel_length(range.length, bytes_per_index, most_bytes);
  if (length == range.length) return {range};
  const auto cuts = std::min<std::size_t>((range.length - 1) / length, kMostPanels + 1);
  panels_ += cuts;
  if (!affords(panels_ > kMostPanels ? 0 : cuts / 8)) return {range};
  std::vector<Tile> tiles;
  for (std::int64_t first = range.first; first < range.end(); first += tiles.back().length) {
    tiles.push_back({first, std::min(length, range.end() - first)});
  }
  return tiles;
}

bool PlanBuilder::admits(const TensorType& type) {
  if (type.size_bytes() > setting_.value_bytes) {
    refusal_.Update(error(reason::kOutOfMemory, "the job must hold ", to_string(type),
                          ", which needs ", format_bytes(type.size_bytes()), ", and it can have ",
                          format_bytes(setting_.value_bytes), " at most; work in smaller parts"));
  }
  return status().ok();
}

bool PlanBuilder::affords(std::size_t work) {
  spend(work);
  return status().ok();
}

Status PlanBuilder::status() const {
  // First, since what is planned after giving up may be refused for no fault of the program's.
  if (work_ > setting_.most_work || (setting_.abandoned != nullptr && *setting_.abandoned)) {
    return absl::CancelledError();
  }
  RETURN_IF_ERROR(refusal_);
  if (plan_.steps.size() > kMostSteps || group_nodes_ > kMostGroupNodes || panels_ > kMostPanels) {
    return error(reason::kLimitExceeded, "the job has over ", kMostSteps, " steps, or over ",
                 kMostGroupNodes, " fused operations in them; send it in parts");
  }
  const double seconds = longest_seconds(plan_);
  if (seconds <= setting_.max_seconds) return OkStatus();
  return error(reason::kLimitExceeded, "the job would take over ", seconds,
               " s by estimate, and the limit is ", setting_.max_seconds,
               " s (--max-job-time); send it in parts");
}

Plan PlanBuilder::finish() && {
  use_in_place(plan_, setting_.rates);
  std::vector<bool> streamed(histories_.size());
  for (BufferId id = 0; id < streamed.size(); ++id) streamed[id] = histories_[id].streamed;
  hoist_streamed_steps(plan_, streamed);
  link_steps(plan_);
  mark_settled_bytes(plan_);
  plan_.demands = demands_of(plan_);
  return std::move(plan_);
}

}  // namespace telemat
