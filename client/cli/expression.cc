#include "client/cli/expression.h"

#include <algorithm>
#include <utility>

#include "client/cli/tokens.h"
#include "core/error.h"

namespace telemat::cli {
namespace {

using Kind = Syntax::Kind;
using Children = std::vector<std::size_t>;

constexpr int kComparison = 1;

/// How tightly a left-associative operator binds; 0 for any other token.
int precedence_of(const Token& token) {
  constexpr std::pair<std::string_view, int> kLevels[] = {
      {"<", 1}, {"<=", 1}, {">", 1}, {">=", 1}, {"==", 1}, {"!=", 1}, {"|", 2},
      {"&", 3}, {"+", 4},  {"-", 4}, {"*", 5},  {"/", 5},  {"@", 5}};
  for (const auto& [symbol, level] : kLevels) {
    if (token.kind == Token::Kind::kSymbol && token.text == symbol) return level;
  }
  return 0;
}

/// Recursive descent. Each rule appends its nodes, and returns the index of the last.
class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

  SyntaxTree parse() && {
    const Token& first = peek();
    if (first.kind == Token::Kind::kEnd) throw ExpressionError(0, "the expression is empty");
    Children items{binary()};
    const bool tuple = at(",");
    while (accept(",") && peek().kind != Token::Kind::kEnd) items.push_back(binary());
    if (at(")") || at("]")) {
      throw ExpressionError(peek().offset, "this " + quote(peek().text) + " closes nothing");
    }
    if (peek().kind != Token::Kind::kEnd) throw expected("an operator");
    if (tuple) add(Kind::kTuple, first, std::move(items));
    return std::move(tree_);
  }

 private:
  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }

  const Token& take() { return tokens_[next_++]; }

  bool at(std::string_view symbol, std::size_t ahead = 0) const {
    return peek(ahead).kind == Token::Kind::kSymbol && peek(ahead).text == symbol;
  }

  bool accept(std::string_view symbol) {
    if (!at(symbol)) return false;
    ++next_;
    return true;
  }

  ExpressionError expected(const std::string& wanted) const {
    const bool ended = peek().kind == Token::Kind::kEnd;
    return {peek().offset,
            absl::StrCat("expected ", wanted, ", but ",
                         ended ? "the expression ends" : "found " + quote(peek().text),
                         at("=") ? "; write == to compare" : "")};
  }

  std::size_t add(Kind kind, const Token& token, Children children = {}) {
    tree_.push_back({kind, token.offset, std::string(token.text), std::move(children),
                     token.integer, token.real});
    return tree_.size() - 1;
  }

  std::size_t binary(int loosest = kComparison) {
    std::size_t left = unary();
    bool compared = false;
    for (int level = precedence_of(peek()); level >= loosest; level = precedence_of(peek())) {
      const Token& sign = take();
      if (level == kComparison && std::exchange(compared, true)) {
        throw ExpressionError(sign.offset,
                              "comparisons cannot be chained, and & and | bind tighter than they "
                              "do; write (a < b) & (b < c)");
      }
      const std::size_t right = binary(level + 1);
      left = add(Kind::kBinary, sign, {left, right});
    }
    return left;
  }

  /// Every cycle of the grammar passes through here, so this bounds the stack.
  std::size_t unary() {
    if (depth_++ > kMaxNesting) {
      throw ExpressionError(
          peek().offset, absl::StrCat("the expression is nested more than ", kMaxNesting, " deep"));
    }
    std::size_t node = 0;
    if (at("-") || at("+") || at("~")) {
      const Token& sign = take();
      node = add(Kind::kUnary, sign, {unary()});
    } else {
      node = postfix();
      if (at("**")) {
        const Token& sign = take();
        node = add(Kind::kBinary, sign, {node, unary()});
      }
    }
    --depth_;
    return node;
  }

  std::size_t postfix() {
    for (std::size_t subject = atom();;) {
      if (accept(".")) {
        const Token& member = name();
        subject = at("(") ? add(Kind::kMethod, member, arguments({subject}))
                          : add(Kind::kAttribute, member, {subject});
      } else if (at("[")) {
        const Token& open = take();
        if (at("]")) throw expected("an index");
        subject = add(Kind::kSubscript, open, {subject, item_or_tuple(open, &Parser::index)});
      } else {
        return subject;
      }
    }
  }

  const Token& name() {
    if (peek().kind != Token::Kind::kName) throw expected("a name");
    return take();
  }

  /// Skips "word." if that comes next.
  bool accept_module(std::string_view word) {
    if (peek().kind != Token::Kind::kName || peek().text != word || !at(".", 1)) return false;
    next_ += 2;
    return true;
  }

  std::size_t atom() {
    if (peek().kind == Token::Kind::kInteger) return add(Kind::kInteger, take());
    if (peek().kind == Token::Kind::kFloat) return add(Kind::kFloat, take());
    if (peek().kind == Token::Kind::kString) return add(Kind::kString, take());
    if (at("...")) return add(Kind::kEllipsis, take());
    if (at("(")) return item_or_tuple(take(), &Parser::item);
    if (at("[")) {
      const Token& open = take();
      return add(Kind::kList, open, items(open, &Parser::item));
    }
    if (peek().kind != Token::Kind::kName) throw expected("a value");
    const bool qualified = accept_module("np") || accept_module("numpy");
    if (qualified) accept_module("linalg");
    const Token& word = name();
    if (at("(")) return add(Kind::kCall, word, arguments({}));
    return add(qualified ? Kind::kConstant : Kind::kName, word);
  }

  using Rule = std::size_t (Parser::*)();

  /// What `rule` reads between commas, up to and with the bracket that closes `open`.
  Children items(const Token& open, Rule rule, Children found = {}) {
    const std::string_view close = open.text == "(" ? ")" : "]";
    for (bool more = true; !accept(close); more = accept(",")) {
      if (peek().kind == Token::Kind::kEnd) {
        throw ExpressionError(open.offset, "this " + quote(open.text) + " is never closed");
      }
      if (!more) throw expected("an operator, ',' or " + quote(close));
      found.push_back((this->*rule)());
    }
    return found;
  }

  std::size_t item_or_tuple(const Token& open, Rule rule) {
    Children found = items(open, rule);
    const Token& last = tokens_[next_ - 2];
    const bool comma = last.kind == Token::Kind::kSymbol && last.text == ",";
    return found.size() == 1 && !comma ? found[0] : add(Kind::kTuple, open, std::move(found));
  }

  std::size_t item() { return binary(); }

  std::size_t index() {
    const Token& first = peek();
    const std::size_t start = at(":") ? none() : binary();
    if (!accept(":")) return start;
    const std::size_t stop = bound();
    const std::size_t step = accept(":") ? bound() : none();
    return add(Kind::kSlice, first, {start, stop, step});
  }

  std::size_t bound() { return at(":") || at(",") || at("]") ? none() : binary(); }

  std::size_t none() { return add(Kind::kConstant, {Token::Kind::kName, peek().offset, "None"}); }

  std::size_t argument() {
    if (peek().kind != Token::Kind::kName || !at("=", 1)) return binary();
    const Token& keyword = take();
    take();
    return add(Kind::kKeyword, keyword, {binary()});
  }

  Children arguments(Children subject) {
    Children all = items(take(), &Parser::argument, std::move(subject));
    for (std::size_t i = 1; i < all.size(); ++i) {
      if (tree_[all[i - 1]].kind == Kind::kKeyword && tree_[all[i]].kind != Kind::kKeyword) {
        throw ExpressionError(tree_[all[i]].offset,
                              "an argument without a keyword cannot follow one with a keyword");
      }
    }
    return all;
  }

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
  SyntaxTree tree_;
};

}  // namespace

SyntaxTree parse_expression(std::string_view text) { return Parser(text).parse(); }

}  // namespace telemat::cli
