// Deals a formula out to the devices, and tile by tile, for a kernel that folds it.
#pragma once

#include <map>

#include "server/plan/lowering.h"

namespace telemat {

class Feed {
 public:
  /// `result` keeps every axis, and each of its elements has `state_bytes` on the way. Products
  /// that are not worth tiling are planned here, whole.
  Feed(PlanBuilder& plan, const Formula& formula, std::vector<bool> reduced,
       const TensorType& result, std::size_t state_bytes);

  const Split& split() const { return split_; }

  /// The lengths of the tiles for a box of this shape. An axis that is kept is cut only if the
  /// tiles are 1 long on those before it, so each tile's outputs follow one another.
  Shape tile_shape(Shape lengths) const;

  /// Plans the copies and the products that bring a box of `part` to its device.
  LocalFormula local(std::size_t part, const Box& box);

 private:
  /// Something that grows with a tile along some of its axes.
  struct Bound {
    AxisList axes;
    double each;
    double most;
  };

  void add_uses();
  void choose_split(const TensorType& result);
  void add_bounds(std::size_t state_bytes);
  std::optional<std::size_t> axis_to_halve(const Bound& bound, const Shape& lengths) const;
  bool is_held(std::size_t use) const;
  View take(std::size_t use, std::size_t part, const Box& box);
  View multiply(const ProductLeaf& leaf, std::size_t first_use, std::size_t part, const Box& box);

  PlanBuilder& plan_;
  Formula formula_;
  std::vector<bool> reduced_;
  std::vector<Use> uses_;  ///< A tensor leaf has one, and a product two. Its k is beyond the axes.
  std::size_t largest_ = 0;
  bool dealt_ = false;  ///< The largest use is unsharded, and each part takes a share of it.
  Split split_;
  std::vector<Bound> bounds_;
  std::map<std::pair<std::size_t, std::size_t>, View> held_;  ///< By use and part.
};

}  // namespace telemat
