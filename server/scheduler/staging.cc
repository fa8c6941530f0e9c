#include "server/scheduler/staging.h"

#include "server/plan/plan.h"

namespace telemat {

Staging::~Staging() {
  pool_.used_.erase(range_);
  std::size_t& held = pool_.held_bytes_[tenant_];
  held -= range_.size_bytes;
  if (held == 0) pool_.held_bytes_.erase(tenant_);
}

std::unique_ptr<Staging> StagingPool::take(const Tenant& tenant, std::size_t size_bytes) {
  const std::size_t padded = allocated_size(size_bytes);
  const auto held = held_bytes_.find(tenant);
  if ((held == held_bytes_.end() ? 0 : held->second) + padded > tenant_limit_bytes())
    return nullptr;
  const std::optional<std::uint64_t> offset = used_.first_fit(padded, size_bytes_);
  if (!offset) return nullptr;
  const ByteRange range{*offset, padded};
  used_.insert(range);
  held_bytes_[tenant] += padded;
  return std::make_unique<Staging>(*this, tenant, range,
                                   std::span{memory_.get() + *offset, size_bytes});
}

}  // namespace telemat
