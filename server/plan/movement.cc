#include "server/plan/movement.h"

#include "server/plan/lowering.h"

namespace telemat {
namespace {

/// What one part of a tensor has of a box.
struct Piece {
  View view;
  Box box;  ///< Counted from the corner of the box that was asked for.
};

std::vector<Piece> pieces_in(const Spread& tensor, const Box& wanted) {
  const std::size_t axis = tensor.split.axis;
  std::vector<Piece> pieces;
  for (std::size_t part = 0; part < tensor.views.size(); ++part) {
    const Tile rows = tensor.split.parts[part].range;
    if (tensor.split.is_cut() && overlap(wanted[axis], rows).length <= 0) continue;
    const Box held = tensor.box(part);
    Box common = wanted;
    if (tensor.split.is_cut()) common[axis] = overlap(wanted[axis], rows);
    pieces.push_back({slice(tensor.views[part], within(common, held)), within(common, wanted)});
  }
  return pieces;
}

/// A contiguous copy of `view`, on its own device.
View packed(PlanBuilder& plan, const View& view, const AxisList& order) {
  View out = plan.allocate(plan.device_of(view), view.type, order);
  lower_copy(plan, view, out);
  return out;
}

/// `to` is contiguous. A link carries only runs of bytes, so the source's device does any packing.
void transfer(PlanBuilder& plan, const View& source, const View& to) {
  const View from = plan.held_on(source, plan.device_of(to)).value_or(source);
  if (has_strides(from, to.strides)) return plan.copy(from, to);
  if (plan.device_of(from) == plan.device_of(to)) return lower_copy(plan, from, to);
  plan.copy(packed(plan, from, memory_order(to)), to);
}

void transfer(PlanBuilder& plan, const std::vector<Piece>& pieces, const View& to) {
  for (const Piece& piece : pieces) transfer(plan, piece.view, slice(to, piece.box));
}

/// Gaps are worth copying between devices, so that the view needs no packing where it is, if they
/// are not most of its bytes.
bool keeps_gaps(const PlanSetting& setting, const View& view) {
  return !setting.spreads() && region_of(view).bytes.size_bytes <= 4 * view.type.size_bytes();
}

View bring(PlanBuilder& plan, const View& view, std::size_t device, Strides strides, bool share,
           bool whole_part) {
  const std::optional<View> local = plan.held_on(view, device);
  if (local && (strides == Strides::kAny || plan.setting().rates.size() == 1)) return *local;
  if (is_contiguous(view) ||
      (strides == Strides::kRepeatable && whole_part && keeps_gaps(plan.setting(), view))) {
    return local ? *local : plan.mirror(view, device, share);
  }
  View out = plan.allocate(device, view.type, memory_order(view));
  transfer(plan, view, out);
  return out;
}

}  // namespace

View fetch(PlanBuilder& plan, const Spread& tensor, const Box& box, std::size_t device,
           Strides strides) {
  const TensorType type{tensor.type.dtype, shape_of(box)};
  if (type.elements() == 0) return plan.allocate(device, type);
  const std::vector<Piece> pieces = pieces_in(tensor, box);
  // A copy that is shared holds its memory until its last use, which only small jobs can afford.
  const bool share = !tensor.split.is_cut() && !plan.setting().spreads();
  if (pieces.size() == 1) {
    return bring(plan, pieces[0].view, device, strides, share, type == tensor.type);
  }
  View out =
      plan.allocate(device, type, with_outermost(memory_order(pieces[0].view), tensor.split.axis));
  transfer(plan, pieces, out);
  return out;
}

View fetch_part(PlanBuilder& plan, const Spread& tensor, std::size_t part, std::size_t device) {
  return bring(plan, tensor.views[part], device, Strides::kRepeatable, false, true);
}

Spread resplit(PlanBuilder& plan, const Spread& tensor, const Split& split) {
  const Shape& shape = tensor.type.shape;
  Spread out = Spread::allocate(plan, tensor.type, split,
                                with_outermost(all_axes(shape.size()), split.axis));
  // Otherwise what each part has of a panel does not lie in one run of the result.
  const bool in_slabs = !tensor.split.is_cut() || tensor.split.axis == split.axis;
  std::vector<Work> shares;
  for (std::size_t part = 0; part < split.parts.size(); ++part) {
    const std::vector<Box> boxes = split.panels(plan, shape, part, size_of(tensor.type.dtype));
    shares.push_back({boxes.size(), [&, part, boxes](std::size_t round) -> Work::Rest {
                        const View to = slice(out.views[part], within(boxes[round], out.box(part)));
                        if (in_slabs) {
                          transfer(plan, pieces_in(tensor, boxes[round]), to);
                          return [] {};
                        }
                        const View from =
                            fetch(plan, tensor, boxes[round], plan.device_of(to), Strides::kAny);
                        return [&plan, from, to] { lower_copy(plan, from, to); };
                      }});
  }
  interleave(plan, shares);
  return out;
}

}  // namespace telemat
