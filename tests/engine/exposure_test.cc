// Which addresses the flags allow. Nothing here opens a socket.
#include <gtest/gtest.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <sstream>

#include "server/setup/security.h"

namespace telemat::testing {
namespace {

class ExposureTest : public ::testing::Test {
 protected:
  void SetUp() override {
    spdlog::set_default_logger(std::make_shared<spdlog::logger>(
        "exposure", std::make_shared<spdlog::sinks::ostream_sink_mt>(log_)));
  }
  void TearDown() override { spdlog::set_default_logger(usual_); }

  const Address everywhere_{"0.0.0.0", 50051};
  std::ostringstream log_;
  const std::shared_ptr<spdlog::logger> usual_ = spdlog::default_logger();
};

TEST_F(ExposureTest, BeyondLoopbackNeedsTokensOrCertificatesOrConsent) {
  EXPECT_TRUE(check_exposure({}, {"127.0.0.2", 50051}).ok());
  EXPECT_FALSE(check_exposure({}, everywhere_).ok());
  EXPECT_FALSE(check_exposure({.tls_cert = "c", .tls_key = "k"}, everywhere_).ok());
  EXPECT_TRUE(check_exposure({.allow_anonymous = true}, everywhere_).ok());
  EXPECT_TRUE(check_exposure({.tokens = "t", .tls_cert = "c", .tls_key = "k"}, everywhere_).ok());
  EXPECT_TRUE(
      check_exposure({.tls_cert = "c", .tls_key = "k", .tls_client_ca = "a"}, everywhere_).ok());
  EXPECT_EQ(log_.str(), "");
}

TEST_F(ExposureTest, TokensInTheClearAreWarnedOfBeyondLoopback) {
  EXPECT_TRUE(check_exposure({.tokens = "t"}, {"127.0.0.1", 50051}).ok());
  EXPECT_EQ(log_.str(), "");
  EXPECT_TRUE(check_exposure({.tokens = "t"}, everywhere_).ok());
  EXPECT_NE(log_.str().find("in the clear"), std::string::npos);
}

}  // namespace
}  // namespace telemat::testing
