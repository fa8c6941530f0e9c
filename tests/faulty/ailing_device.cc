#include "tests/faulty/ailing_device.h"

namespace telemat::testing {
namespace {

Status begin_call(const Ailments& ailments) {
  ailments.blocked.wait(true);
  return ailments.faulted ? error(reason::kDeviceFault, "a simulated illegal address") : OkStatus();
}

class AilingEvent final : public Event {
 public:
  AilingEvent(std::unique_ptr<Event> inner, const Ailments& ailments)
      : inner_(std::move(inner)), ailments_(ailments) {}

  static const Event& inner_of(const Event& event) {
    return *static_cast<const AilingEvent&>(event).inner_;
  }

  StatusOr<bool> reached() override {
    RETURN_IF_ERROR(begin_call(ailments_));
    ASSIGN_OR_RETURN(const bool passed, inner_->reached());
    return passed && !ailments_.hung;
  }
  double seconds_since(const Event& earlier) const override {
    return inner_->seconds_since(inner_of(earlier));
  }

 private:
  std::unique_ptr<Event> inner_;
  const Ailments& ailments_;
};

class AilingDevice final : public Device {
 public:
  AilingDevice(std::unique_ptr<Device> inner, const Ailments& ailments, std::string backend)
      : inner_(std::move(inner)), ailments_(ailments), backend_(std::move(backend)) {}

  DeviceStatus describe() const override {
    DeviceStatus status = inner_->describe();
    status.backend = backend_;
    return status;
  }
  const Rates& rates() const override { return inner_->rates(); }
  std::size_t capacity_bytes() const override { return inner_->capacity_bytes(); }

  StatusOr<Buffer> allocate(std::size_t size_bytes) override {
    RETURN_IF_ERROR(begin_call(ailments_));
    return inner_->allocate(size_bytes);
  }
  StatusOr<Buffer> allocate_pinned(std::size_t size_bytes) override {
    return inner_->allocate_pinned(size_bytes);
  }
  StatusOr<Buffer> pin(std::span<std::byte> memory) const override { return inner_->pin(memory); }
  Status connect(const Device& source) override { return inner_->connect(inner_of(source)); }

  Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) override {
    RETURN_IF_ERROR(begin_call(ailments_));
    return inner_->copy(stream, to, from, bytes);
  }
  Status copy_from(Stream stream, std::byte* to, const Device& source, const std::byte* from,
                   std::size_t bytes) override {
    RETURN_IF_ERROR(begin_call(ailments_));
    return inner_->copy_from(stream, to, inner_of(source), from, bytes);
  }
  StatusOr<std::unique_ptr<Event>> record(Stream stream) override {
    RETURN_IF_ERROR(begin_call(ailments_));
    ASSIGN_OR_RETURN(std::unique_ptr<Event> event, inner_->record(stream));
    return {std::make_unique<AilingEvent>(std::move(event), ailments_)};
  }
  Status wait(Stream stream, const Event& event) override {
    RETURN_IF_ERROR(begin_call(ailments_));
    return inner_->wait(stream, AilingEvent::inner_of(event));
  }

  std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& sender) override {
    return inner_->prepare(launch, sender);
  }
  void drain() override {
    ailments_.hung.wait(true);
    inner_->drain();
  }

 private:
  static const Device& inner_of(const Device& device) {
    return *static_cast<const AilingDevice&>(device).inner_;
  }

  std::unique_ptr<Device> inner_;
  const Ailments& ailments_;
  std::string backend_;
};

}  // namespace

std::unique_ptr<Device> with_ailments(std::unique_ptr<Device> device, const Ailments& ailments,
                                      std::string backend) {
  return std::make_unique<AilingDevice>(std::move(device), ailments, std::move(backend));
}

}  // namespace telemat::testing
