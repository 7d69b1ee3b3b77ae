#include "shoal/comm/launch/tls.h"

#include <gtest/gtest.h>

#include <csignal>
#include <future>

#include "support/errors.h"

namespace shoal::test {
namespace {

class AtADoor : public testing::Test {
 protected:
  AtADoor() { std::signal(SIGPIPE, SIG_IGN); }

  Socket knock() const { return Socket::connect_to_any({"127.0.0.1"}, door_.port()).value(); }

  std::future<std::unique_ptr<TlsSocket>> admit_one() {
    return std::async(std::launch::async, [this] { return door_.admit(patience_); });
  }

  const Deadline patience_ = deadline_in(120);
  const TlsKey key_ = TlsKey::random();
  TlsDoor door_{Socket::listen_on("127.0.0.1"), key_};
};

TEST_F(AtADoor, StrangersHoldNobodyUp) {
  auto admitted = admit_one();
  std::vector<Socket> strangers;
  for (int i = 0; i < 300; ++i) {
    // Silence, the start of a TLS record, and another protocol.
    strangers.push_back(knock());
    strangers.back().write(i % 20 == 0  ? "GET / HTTP/1.1\r\n\r\n"
                           : i % 2 == 0 ? ""
                                        : "\x16\x03\x01\x02",
                           patience_);
  }
  EXPECT_THROW(TlsSocket::call(knock(), TlsKey::random(), patience_), WrongKey);
  TlsSocket::call(knock(), key_, patience_)->write_sized("weights", patience_);
  EXPECT_EQ(admitted.get()->read_sized(7, patience_), "weights");
  EXPECT_EQ(door_.first_refused(), "127.0.0.1");
  EXPECT_ERROR(strangers[1].read(1, patience_), "closed");  // to make room
}

TEST_F(AtADoor, WhatIsSentIsHiddenAndCannotBeRepeated) {
  auto admitting = admit_one();
  const std::unique_ptr<TlsSocket> caller = TlsSocket::call(knock(), key_, patience_);
  const std::unique_ptr<TlsSocket> called = admitting.get();
  caller->write(std::string(100, 'w'), patience_);
  // With the record's head, type and tag.
  std::string record = called->plain().read(5 + 100 + 1 + 16, patience_);
  EXPECT_EQ(record.find("wwwwwwww"), std::string::npos);

  caller->plain().write(record, patience_);
  EXPECT_EQ(called->read(100, patience_), std::string(100, 'w'));
  caller->plain().write(record, patience_);
  EXPECT_ERROR(called->read(100, patience_), "TLS failed");
}

}  // namespace
}  // namespace shoal::test
