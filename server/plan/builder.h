// Assembles a plan step by step, and keeps its edges, times and memory right.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "core/error.h"
#include "server/plan/setting.h"
#include "server/plan/view.h"

namespace telemat {

class PlanBuilder {
 public:
  explicit PlanBuilder(const PlanSetting& setting);

  const PlanSetting& setting() const { return setting_; }
  std::size_t device_of(const View& view) const { return plan_.buffers[view.buffer].device; }
  const Rates& rates_of(BufferId id) const { return setting_.rates[plan_.buffers[id].device]; }

  /// All of a new buffer: dense, or with its axes in `order` in memory.
  View allocate(std::size_t device, const TensorType& type);
  View allocate(std::size_t device, const TensorType& type, const AxisList& order);

  /// One view for each extent of an input that is on the server.
  std::vector<View> resident(std::size_t input, const TensorType& type);
  /// An inline input. It is copied from the host to each device that reads it.
  View inlined(std::size_t input, const TensorType& type);

  /// The same view on `device`, if that takes no copy between devices.
  std::optional<View> held_on(View view, std::size_t device);
  /// A view's copy on `device`, with the same strides, gaps and alignment. With `share`, a
  /// copy of a whole buffer stays for `held_on` to find.
  View mirror(const View& view, std::size_t device, bool share);
  /// Between views that have the same layout. Any gaps are copied too.
  void copy(const View& from, const View& to);

  /// Each adds `launch` on the output's device. Positions have no input. The first cuts it in
  /// slices if it is long, and in pieces if its rows walk what is arriving.
  void launch_slices(const Launch& launch, const std::vector<BufferId>& inputs, BufferId output);
  /// One of so many `parts` of an operation, which is not cut in slices again.
  void launch_pieces(Launch part, std::int64_t parts, const std::vector<BufferId>& inputs,
                     BufferId output);
  /// As the first, or in tiles of its output if slices would be too long. Not for a product or a
  /// segment sum.
  void launch(const Launch& launch, const std::vector<BufferId>& inputs, BufferId output);
  /// As one step.
  void launch_tile(Launch launch, const std::vector<BufferId>& inputs, BufferId output);
  /// As the function of that name gives it for the output's device. Empty if the plan is refused.
  std::optional<double> tile_seconds(const Launch& launch, BufferId output, double times = 1);

  /// Whether the view is of an input of the program, here or mirrored from another device.
  bool is_input(const View& view) const;
  /// Whether these dense views are just the extents of an input or of an output that is kept.
  bool is_held(std::span<const View> views) const;
  /// Whether this dense view is all of a buffer that no tensor has yet.
  bool can_keep(const View& view) const;

  /// Each declares the program's next output, from dense views of its rows in order.
  void keep(std::span<const View> views);
  void reply(std::span<const View> views);

  /// `greatest` is one int64, as RangeCheck::verdict takes it.
  void check(const View& greatest, RangeCheck check);

  /// Cuts `range` into tiles of at most `most_bytes`, or of one index if that is larger. If no plan
  /// could have steps for so many, this one is refused, and a refused plan gets the range whole.
  std::vector<Tile> panels(Tile range, std::size_t bytes_per_index, std::size_t most_bytes);

  /// Whether the job could hold a value of this type. If not, the plan is refused.
  bool admits(const TensorType& type);
  /// Counts the planner's own work, towards PlanSetting::most_work.
  void spend(std::size_t work) { work_ += work; }
  /// The same before the work is done. If that is too much, the plan is refused.
  bool affords(std::size_t work);
  /// Why the plan is refused, which it also is once it has grown too long. Then no launch is added,
  /// and loops that add many steps should stop.
  Status status() const;
  Plan finish() &&;

 private:
  struct History {
    std::optional<std::size_t> inline_input{};
    bool mirrors_input = false;
    bool unfilled = false;  ///< It is an inline input that no step has yet copied in.
    bool streamed = false;  ///< It is arriving, or is written row by row from what is.
  };

  BufferId add_buffer(const PlannedBuffer& buffer);
  bool covers(const View& view) const;
  void fill(BufferId buffer);
  std::int64_t streamed_row_bytes(const Launch& launch, const std::vector<BufferId>& inputs) const;
  void add(Step step);
  void append(Step step);

  const PlanSetting& setting_;
  Plan plan_;
  Status refusal_;
  std::size_t work_ = 0;
  std::size_t panels_ = 0;
  std::size_t group_nodes_ = 0;                                 ///< In all the steps.
  std::vector<History> histories_;                              ///< By buffer.
  std::map<std::pair<BufferId, std::size_t>, BufferId> twins_;  ///< By buffer and device.
  std::set<std::vector<BufferId>> tensors_;
};

}  // namespace telemat
