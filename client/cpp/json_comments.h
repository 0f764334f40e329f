#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpuyard::internal {

// Puts blanks in place of the comments in JSON that comes in pieces, so that lines keep their
// numbers. A comment runs from // or # to the end of the line, or from /* to */.
class JsonCommentFilter {
 public:
  // The result lasts until the next call. It is empty only if `piece` is.
  std::string_view Pass(std::string_view piece) {
    output_.assign(piece);
    for (char& letter : output_) letter = Next(letter);
    return output_;
  }

 private:
  enum class State : uint8_t { kPlain, kString, kEscape, kSlash, kLine, kBlock, kBlockStar };

  char Next(char letter) {
    using enum State;
    const bool ends_line = letter == '\n' || letter == '\r';
    switch (state_) {
      case kPlain:
        state_ = letter == '"' ? kString : letter == '/' ? kSlash : letter == '#' ? kLine : kPlain;
        return state_ == kSlash || state_ == kLine ? ' ' : letter;
      case kString:
        state_ = letter == '"' ? kPlain : letter == '\\' ? kEscape : kString;
        return letter;
      case kEscape:
        state_ = kString;
        return letter;
      case kSlash:
        // A lone slash comes out one place late, for the parser to refuse.
        state_ = letter == '/' ? kLine : letter == '*' ? kBlock : kPlain;
        return state_ == kPlain ? '/' : ' ';
      case kLine:
        if (ends_line) state_ = kPlain;
        break;
      case kBlock:
      case kBlockStar:
        state_ = letter == '/' && state_ == kBlockStar ? kPlain
                 : letter == '*'                       ? kBlockStar
                                                       : kBlock;
        break;
    }
    return ends_line ? letter : ' ';
  }

  State state_ = State::kPlain;
  std::string output_;
};

}  // namespace gpuyard::internal
