// A product's index space is its batch axes, then m, n and k. Each device takes a box of it, holds
// what it needs of one operand throughout, and takes the other panel by panel.
#include <algorithm>
#include <array>

#include "core/shape.h"
#include "server/plan/epilogue.h"
#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/partials.h"

namespace telemat {
namespace {

/// `tensor` as a stack of matrices with `batch` axes before them. A vector is one row on the left,
/// and one column on the right.
Use as_matrices(const Spread& tensor, bool left, bool transposed, std::size_t batch) {
  AxisList own = all_axes(tensor.type.shape.size());
  if (own.size() == 1) {
    own.insert(left ? own.begin() : own.end(), kNewAxis);
  } else if (transposed) {
    std::swap(own.end()[-1], own.end()[-2]);
  }
  own.insert(own.begin(), batch + 2 - own.size(), kNewAxis);
  AxisList axes = all_axes(batch + 2);
  axes[left ? batch + 1 : batch] = batch + 2;
  return {rearranged(tensor, own), std::move(axes)};
}

class ProductPlanner {
 public:
  ProductPlanner(PlanBuilder& plan, const PendingProduct& product, Epilogue epilogue = {})
      : plan_(plan),
        precision_(product.precision),
        uses_(product.uses),
        result_(product.result),
        epilogue_(std::move(epilogue)),
        space_(result_.shape) {
    space_.push_back(uses_[0].tensor.type.shape.back());
    split_ = divide(plan.setting(), space_, uses_, result_);
  }

  /// Whether each sum is whole after one launch, as an epilogue needs.
  bool keeps_k_whole() const {
    for (std::size_t part = 0; part < split_.parts.size(); ++part) {
      const Box box = panels_of(uses_.at(1 - held_operand()), part, split_.box(space_, part))[0];
      if (box.back().length != space_.back()) return false;
    }
    return true;
  }

  Spread run() { return split_.is_cut() && split_.axis == k_axis() ? sum_of_parts() : each_part(); }

 private:
  std::size_t k_axis() const { return result_.shape.size(); }

  Spread each_part() {
    Spread out = Spread::allocate(plan_, result_, split_, all_axes(k_axis()));
    std::vector<Work> shares;
    shares.reserve(out.views.size());
    for (std::size_t part = 0; part < out.views.size(); ++part) {
      shares.push_back(work(part, split_.box(space_, part), out.views[part]));
    }
    interleave(plan_, shares);
    return out;
  }

  Spread sum_of_parts() {
    Partials partials{result_, split_.devices(), sum_dtype(result_.dtype)};
    // Each panel of the result would fetch such an operand anew.
    for (Use& use : uses_) {
      if (use.follows(split_) || is_one_panel(plan_.setting(), partials)) continue;
      const std::size_t own = std::ranges::find(use.axes, k_axis()) - use.axes.begin();
      use.tensor = resplit(plan_, use.tensor, {own, split_.parts});
    }
    partials.compute = [&](std::size_t part, Box box, const View& out) {
      box.push_back(split_.parts[part].range);
      return work(part, box, out);
    };
    partials.merge = [&](const View& rows, const View& out) { add_rows(plan_, rows, out); };
    return merge_partials(plan_, partials);
  }

  /// Which operand a device holds throughout: the one that costs least to bring.
  std::size_t held_operand() const {
    const PlanSetting& setting = plan_.setting();
    const std::size_t smaller = uses_[0].size_bytes() < uses_[1].size_bytes() ? 0 : 1;
    // A device may have no room for its share of the larger one, beside its share of the result.
    if (setting.spreads() && !uses_[0].follows(split_) && !uses_[1].follows(split_) &&
        (uses_.at(smaller).size_bytes() <= setting.panel_bytes() ||
         (!split_.is_cut() && setting.worth_splitting(result_)))) {
      return smaller;
    }
    const auto merit = [&](const Use& use) {
      const bool divided =
          split_.is_cut() ? use.varies_along(split_.axis) : !use.tensor.split.is_cut();
      return std::tuple{use.follows(split_), divided, use.size_bytes()};
    };
    return merit(uses_[0]) >= merit(uses_[1]) ? 0 : 1;
  }

  /// Cuts `box` so that each piece needs about a panel of `use`, all from one device. A part starts
  /// with its own rows and goes round, so that no two read from one device at once.
  std::vector<Box> panels_of(const Use& use, std::size_t part, const Box& box) const {
    const Spread& tensor = use.tensor;
    const bool alone = !split_.is_cut() && !tensor.split.is_cut() && !plan_.setting().spreads();
    if (alone || use.follows(split_)) return {box};
    const Box wanted = use.project(box);
    const Shape lengths = shape_of(wanted);
    const std::size_t axis =
        tensor.split.is_cut() ? tensor.split.axis : outermost_long_axis(tensor.views[0], lengths);
    if (lengths[axis] == 1) return {box};

    const std::size_t index_bytes =
        size_of(tensor.type.dtype) * element_count(lengths) / lengths[axis];
    std::vector<Box> boxes;
    for (std::size_t i = 0; i < tensor.views.size(); ++i) {
      const Tile common = overlap(wanted[axis], tensor.box((part + i) % tensor.views.size())[axis]);
      if (common.length <= 0) continue;
      for (const Tile& range : plan_.panels(common, index_bytes, plan_.setting().panel_bytes())) {
        boxes.emplace_back(box)[use.axes[axis]] = range;
      }
    }
    return boxes;
  }

  View take(const Use& use, std::size_t part, const Box& box) {
    const std::size_t device = split_.parts[part].device;
    const Box wanted = use.project(box);
    if (!use.follows(split_)) return fetch(plan_, use.tensor, wanted, device, Strides::kRepeatable);
    return slice(fetch_part(plan_, use.tensor, part, device), within(wanted, use.tensor.box(part)));
  }

  /// Fills `out`, which is dense, with the sums over `box`.
  Work work(std::size_t part, const Box& box, const View& out) {
    const std::size_t held = held_operand();
    const std::vector<Box> boxes = panels_of(uses_.at(1 - held), part, box);
    View base = take(uses_.at(held), part, box);
    const DType dtype = promote(uses_[0].tensor.type.dtype, uses_[1].tensor.type.dtype);
    if (boxes.size() > 1 && base.type.dtype != dtype) base = dense_copy(plan_, base, dtype);

    const bool along_k = boxes[0].back() != box.back();
    const TensorType wide{sum_dtype(out.type.dtype), out.type.shape};
    const View sums =
        along_k && wide != out.type ? plan_.allocate(plan_.device_of(out), wide) : out;
    return {boxes.size(), [=, this](std::size_t round) -> Work::Rest {
              const Box& panel = boxes[round];
              std::array<View, 2> views;
              views.at(held) =
                  slice(base, within(uses_.at(held).project(panel), uses_.at(held).project(box)));
              views.at(1 - held) = take(uses_.at(1 - held), part, panel);
              const View target = slice(sums, within(panel, {box.begin(), box.end() - 1}));
              const bool narrow = round + 1 == boxes.size() && sums.buffer != out.buffer;
              std::optional<View> bias;
              if (const std::optional<Spread>& all = epilogue_.bias) {
                bias = fetch(plan_, *all, {panel.end()[-2]}, plan_.device_of(out),
                             Strides::kRepeatable);
              }
              return [=, this] {
                lower_product(plan_, {precision_, along_k && round > 0, epilogue_.floor}, views[0],
                              views[1], target, bias);
                if (narrow) lower_copy(plan_, sums, out);
              };
            }};
  }

  PlanBuilder& plan_;
  Precision precision_;
  std::array<Use, 2> uses_;
  TensorType result_;
  Epilogue epilogue_;
  Shape space_;
  Split split_;
};

}  // namespace

Formula pending_product(const MatMulOptions& options, const Spread& a, const Spread& b,
                        const TensorType& type) {
  const std::size_t batch =
      std::max({a.type.shape.size(), b.type.shape.size(), std::size_t{2}}) - 2;
  std::array uses{as_matrices(a, true, options.transpose_a, batch),
                  as_matrices(b, false, options.transpose_b, batch)};
  TensorType result = type;
  result.shape.resize(batch);
  result.shape.push_back(uses[0].tensor.type.shape[batch]);
  result.shape.push_back(uses[1].tensor.type.shape.back());

  AxisList shown = all_axes(batch);
  if (a.type.shape.size() > 1) shown.push_back(batch);
  if (b.type.shape.size() > 1) shown.push_back(batch + 1);
  return Formula::of(ProductLeaf{std::make_shared<PendingProduct>(
                                     PendingProduct{options.precision, std::move(uses), result}),
                                 shown},
                     type);
}

Formula with_products_stored(PlanBuilder& plan, Formula formula,
                             const std::function<bool(const PendingProduct&)>& stays) {
  for (Leaf& leaf : formula.leaves) {
    const auto* pending = std::get_if<ProductLeaf>(&leaf);
    if (pending == nullptr) continue;
    PendingProduct& product = *pending->product;
    if (!product.stored) {
      if (stays && stays(product)) continue;
      product.stored = plan.admits(product.result) ? ProductPlanner(plan, product).run()
                                                   : Spread::placeholder(plan, product.result);
    }
    leaf = rearranged(*product.stored, pending->axes);
  }
  return formula;
}

std::optional<Spread> product_with_epilogue(PlanBuilder& plan, const Formula& formula) {
  const std::optional<Epilogue> epilogue = epilogue_in(formula);
  if (!epilogue || epilogue->leaf.product->stored) return std::nullopt;
  ProductPlanner planner(plan, *epilogue->leaf.product, *epilogue);
  if (!planner.keeps_k_whole()) return std::nullopt;
  return rearranged(planner.run(), epilogue->leaf.axes);
}

}  // namespace telemat
