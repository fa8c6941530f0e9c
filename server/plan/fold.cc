#include "server/plan/fold.h"

#include <utility>

#include "core/shape.h"
#include "server/plan/feed.h"
#include "server/plan/partials.h"
#include "server/plan/tiling.h"

namespace telemat {
namespace {

constexpr std::int64_t kFanIn = 8;

/// A tile's states may always take this much, however small the device.
constexpr std::size_t kAmpleStateBytes = std::size_t{64} << 10;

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
  using TileFolder = std::function<void(const Box& tile, const View& out, bool finish)>;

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
    fold_tiling({box, feed_.tile_shape(shape_of(box))}, out, finish,
                [&](const Box& tile, const View& into, bool last) {
                  fold_local(feed_.local(part, tile), tile, into, last);
                });
  }

  /// A box that is at hand. It is cut further only if slices of its outputs would be too long.
  void fold_local(const LocalFormula& local, const Box& box, const View& out, bool finish) {
    const Launch all = fold_.launch(local, box, out, finish);
    const double times = static_cast<double>(element_count(shape_)) /
                         static_cast<double>(element_count(local.shape));
    const std::optional<double> seconds = plan_.tile_seconds(all, out.buffer, times);
    if (!seconds) return plan_.launch_slices(all, local.buffers, out.buffer);

    const auto launch_of = [&](const Box& tile, const View& into, bool last) {
      return fold_.launch(local.part(within(tile, box)), tile, into, last);
    };
    Tiling tiling{box, local.shape};
    while (work_seconds(launch_of(tiling.at(0), out, false), plan_.rates_of(out.buffer)) >
           *seconds) {
      const std::optional<std::size_t> axis = axis_to_halve(local, tiling.lengths);
      if (!axis) break;
      tiling.lengths[*axis] = halved(tiling.lengths[*axis]);
    }
    fold_tiling(tiling, out, finish, [&](const Box& tile, const View& into, bool last) {
      plan_.launch_tile(launch_of(tile, into, last), local.buffers, into.buffer);
    });
  }

  /// The first axis that is kept, since that needs no states, unless it is narrow. Otherwise the
  /// reduced one that is outermost in memory.
  std::optional<std::size_t> axis_to_halve(const LocalFormula& local, const Shape& lengths) const {
    const Launch plain{{}, local.shape, local.inputs, {}};
    const Layout* lead = leading_input(plain);
    std::optional<std::size_t> kept;
    std::optional<std::size_t> reduced;
    for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
      if (lengths[axis] == 1) continue;
      if (!fold_.reduced[axis]) {
        kept = kept.value_or(axis);
      } else if (!reduced || (lead != nullptr && lead->strides[axis] > lead->strides[*reduced])) {
        reduced = axis;
      }
    }
    const std::int64_t outputs = outputs_of(whole(lengths));
    const std::int64_t elements_per_word = element_count(lengths) / outputs / fold_.state_words;
    const std::size_t most_words =
        std::max(plan_.setting().tile_bytes(), kAmpleStateBytes) / sizeof(std::int64_t) / kFanIn;
    if (elements_per_word < 2 || std::cmp_greater(outputs * fold_.state_words, most_words))
      return kept;
    const bool keeps_lines_whole =
        !kept || (elements_per_word >= kGranule && is_narrow(local.inputs, *kept, lengths[*kept]));
    return keeps_lines_whole ? reduced : kept;
  }

  void fold_tiling(const Tiling& tiling, const View& out, bool finish, const TileFolder& leaf) {
    Tiling kept = tiling;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      if (fold_.reduced[axis]) kept.lengths[axis] = tiling.box[axis].length;
    }
    const std::int64_t words = finish ? fold_.result_words : fold_.state_words;
    for (std::int64_t i = 0, done = 0; i < kept.count() && plan_.status().ok(); ++i) {
      const Tiling reduced{kept.at(i), tiling.lengths};
      const std::int64_t length = outputs_of(reduced.box) * words;
      fold_tiles(reduced, {0, reduced.count()}, run_of(out, done, length), finish, leaf);
      done += length;
    }
  }

  void fold_tiles(const Tiling& tiling, Tile range, const View& out, bool finish,
                  const TileFolder& leaf) {
    if (!plan_.status().ok()) return;
    if (range.length == 1) return leaf(tiling.at(range.first), out, finish);
    const std::vector<Tile> groups = tile(range.length, kFanIn, 1);
    const std::int64_t pitch = outputs_of(tiling.box) * fold_.state_words;
    const View rows =
        plan_.allocate(plan_.device_of(out), {DType::kInt64, {std::ssize(groups), pitch}});
    for (std::int64_t i = 0; i < std::ssize(groups); ++i) {
      fold_tiles(tiling, {range.first + groups[i].first, groups[i].length},
                 run_of(rows, i * pitch, pitch), false, leaf);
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
