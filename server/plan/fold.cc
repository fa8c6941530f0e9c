#include "server/plan/fold.h"

#include "core/shape.h"
#include "server/plan/feed.h"
#include "server/plan/partials.h"

namespace telemat {
namespace {

constexpr std::int64_t kFanIn = 8;

/// The tiles of a box along the axes that are reduced, or along the others, in row-major order.
struct Tiling {
  Box box;
  Shape lengths;

  std::int64_t count() const {
    std::int64_t total = 1;
    for (std::size_t axis = 0; axis < box.size(); ++axis) total *= along(axis);
    return total;
  }

  Box at(std::int64_t index) const {
    Box result = box;
    for (std::size_t axis = box.size(); axis-- > 0; index /= along(axis)) {
      result[axis] = overlap({box[axis].first + index % along(axis) * lengths[axis], lengths[axis]},
                             box[axis]);
    }
    return result;
  }

  std::int64_t along(std::size_t axis) const { return ceil_div(box[axis].length, lengths[axis]); }
};

View run_of(const View& dense, std::int64_t first, std::int64_t length) {
  return {dense.buffer, {dense.type.dtype, {length}}, {1}, dense.offset + first};
}

class Folder {
 public:
  Folder(PlanBuilder& plan, const Formula& input, const Fold& fold)
      : plan_(plan),
        fold_(fold),
        shape_(input.type.shape),
        feed_(plan, input, fold.reduced, fold.result, fold.state_words * sizeof(std::int64_t)) {}

  Spread run() {
    Split split = feed_.split();
    if (split.is_cut() && fold_.reduced[split.axis]) return across_parts();
    if (!split.is_cut()) split = Split::none(fold_.result.shape, split.parts[0].device);
    Spread out =
        Spread::allocate(plan_, fold_.result, split, all_axes(shape_.size()), fold_.result_words);
    for (std::size_t part = 0; part < out.views.size(); ++part) {
      fold_box(part, feed_.split().box(shape_, part), out.views[part], true);
    }
    return out;
  }

 private:
  /// The axis that is cut is reduced, so each part gives a state for every output.
  Spread across_parts() {
    Partials partials{fold_.result, feed_.split().devices(), DType::kInt64, fold_.state_words,
                      fold_.result_words};
    partials.compute = [&](std::size_t part, const Box& outputs, const View& out) {
      Box box = feed_.split().box(shape_, part);
      for (std::size_t axis = 0; axis < box.size(); ++axis) {
        if (!fold_.reduced[axis]) box[axis] = outputs[axis];
      }
      const Work::Rest rest = [this, part, box, out] { fold_box(part, box, out, false); };
      return Work{1, [rest](std::size_t) { return rest; }};
    };
    partials.merge = [&](const View& rows, const View& out) { fold_.merge(rows, out, true); };
    return merge_partials(plan_, partials);
  }

  std::int64_t outputs_of(const Box& box) const {
    std::int64_t count = 1;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      if (!fold_.reduced[axis]) count *= box[axis].length;
    }
    return count;
  }

  void fold_box(std::size_t part, const Box& box, const View& out, bool finish) {
    const Shape lengths = feed_.tile_shape(shape_of(box));
    Tiling kept{box, lengths};
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      if (fold_.reduced[axis]) kept.lengths[axis] = box[axis].length;
    }
    const std::int64_t words = finish ? fold_.result_words : fold_.state_words;
    for (std::int64_t i = 0, done = 0; i < kept.count() && plan_.status().ok(); ++i) {
      const Tiling reduced{kept.at(i), lengths};
      const std::int64_t length = outputs_of(reduced.box) * words;
      fold_tiles(part, reduced, {0, reduced.count()}, run_of(out, done, length), finish);
      done += length;
    }
  }

  void fold_tiles(std::size_t part, const Tiling& tiling, Tile range, const View& out,
                  bool finish) {
    if (!plan_.status().ok()) return;
    if (range.length == 1) {
      const Box box = tiling.at(range.first);
      return fold_.fold(feed_.local(part, box), box, out, finish);
    }
    const std::vector<Tile> groups = tile(range.length, kFanIn, 1);
    const std::int64_t pitch = outputs_of(tiling.box) * fold_.state_words;
    const View rows =
        plan_.allocate(plan_.device_of(out), {DType::kInt64, {std::ssize(groups), pitch}});
    for (std::int64_t i = 0; i < std::ssize(groups); ++i) {
      fold_tiles(part, tiling, {range.first + groups[i].first, groups[i].length},
                 run_of(rows, i * pitch, pitch), false);
    }
    fold_.merge(rows, out, finish);
  }

  PlanBuilder& plan_;
  const Fold& fold_;
  Shape shape_;
  Feed feed_;
};

}  // namespace

Spread plan_fold(PlanBuilder& plan, const Formula& input, const Fold& fold) {
  return Folder(plan, input, fold).run();
}

}  // namespace telemat
