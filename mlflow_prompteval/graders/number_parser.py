"""Finds numbers in text. A number that is part of a larger expression is evaluated with it, or is unreadable."""

import re
from decimal import Context, Decimal, Overflow, localcontext
from math import prod

from .number_notation import simplify_notation
from .values import format_value

DECIMAL_CONTEXT = Context(prec=100, traps=[])  # overflow returns infinity instead of raising
PI = Decimal("3.141592653589793238462643383279502884197")
CONTEXT_LENGTH = 20
MAGNITUDE_EXPONENTS = {
    "hundred": 2,
    "thousand": 3,
    "lakh": 5,
    "million": 6,
    "crore": 7,
    "billion": 9,
    "trillion": 12,
    "k": 3,
    "m": 6,
    "mn": 6,
    "b": 9,
    "bn": 9,
    "千": 3,
    "万": 4,
    "萬": 4,
    "亿": 8,
    "億": 8,
}
MAGNITUDE_WORD = r"(?: [ ]? (?ai: hundred|thousand|lakh|million|crore|billion|trillion|bn|mn ) \b | [千万萬亿億] )"
TERM_PATTERN = re.compile(
    rf"""
    (?: (?<![0-9A-Za-z)%]) (?P<minus>-) )? (?P<currency>[$€£¥₹])?
    (?: (?P<whole> [0-9]++ ) [ -] (?P<numerator> [1-9][0-9]? ) / (?P<denominator> [1-9][0-9]? ) (?![0-9/]|[.,][0-9])
      | (?P<continental> (?<![0-9],)   # 1.234,5 and 1 234,5 and 0,125 and 1.234.567, but not the list 1,2,3
            (?: (?: [0-9]{{1,3}} (?:[. ][0-9]{{3}})+ | 0 ) ,[0-9]++
              | [0-9]++ ,[0-9]{{1,2}} | [0-9]{{1,3}} ,[0-9]{{4,}} | [0-9]{{1,3}} (?:\.[0-9]{{3}}){{2,}}
            ) (?!,?[0-9]) )
      | (?P<digits>                    # 1,234.5 and 1,23,456 and 1'234 and 70 000
            (?: [0-9]{{1,3}} (?: (?:,[0-9]{{2}}){{0,4}} (?:[,_'][0-9]{{3}})+ | (?:[ ][0-9]{{3}})+ ) (?![0-9])
              | [0-9]++ )
            (?:\.[0-9]++)?
          | (?<![.A-Za-z]) \.[0-9]++ )
      | (?=π|√[0-9])
    )
    (?: [eE] (?P<exponent> [-+]?[0-9]++ ) )?
    (?: [ ]?? √ (?P<radicand> [0-9]++ (?:\.[0-9]++)? ) )?
    (?P<pi> [ ]? π )?
    (?: [ ]? \^ [ ]? (?P<bracket>[{{(])? (?P<power> [-+]?[0-9]++ (?:\.[0-9]++)? ) (?(bracket)[}})]) )?
    (?P<magnitudes> {MAGNITUDE_WORD}+ | (?(currency) [kKmMbB] | k ) \b )?
    """,
    re.VERBOSE,
)
TERM_START_PATTERN = re.compile(r"(?<![0-9A-Za-z])(?<![0-9]\.)(?:-?[$€£¥₹]?(?:\.?[0-9]|π|√[0-9]))")
OPERATOR_PATTERN = re.compile(r" ?[+×x*/÷] ?| - ")
# The text before or after a number that shows it to be a fragment of a notation that is not read.
FRAGMENT_PREFIX_PATTERN = re.compile(
    rf"""(?: [\^√∛∜±] [ {{(]* | [0-9]: | \}}\{{ | [0-9]\.\( | {MAGNITUDE_WORD} [ ]?
      | (?: [0-9)}}π] | (?<![A-Za-z'])[a-z] ) [ ]? (?: [+×*/÷^] | (?<=[ ])-(?=[ ]) ) [ ({{]*
      | (?: \b (?: log[0-9;]* | ln | exp | sin | cos | tan | sqrt ) [ ({{]* )
      | \\ (?: [dt]?frac | sqrt | binom | overline | bar | dot ) ;? \{{ [^{{}}]*
    ) \Z""",
    re.VERBOSE,
)
FRAGMENT_SUFFIX_PATTERN = re.compile(
    r"\)? ?\^|\.?\\(?:overline|bar|dot|sqrt|[dt]?frac)|[\u0305\u0307]|[iKMB]\b|[xyn]\^|(?<=\b0)[xb][0-9A-Fa-f]"
    r"| ?[+×*/÷] ?(?:[(\\√]|(?<= )[a-z]\b)"
)


class UnreadableNumberError(ValueError):
    pass


class NumberOverflowError(UnreadableNumberError):
    pass


def find_numbers(text: str) -> list[NumberExpression]:
    """Return each number in `text`, joined with those that arithmetic operators connect it to."""
    text, expressions, offset = simplify_notation(text), [], 0
    while start := TERM_START_PATTERN.search(text, offset):
        offset = start.start() + 1
        if term := TERM_PATTERN.match(text, start.start()):
            expressions.append(NumberExpression(term))
            offset = max(offset, expressions[-1].end)
    return expressions


class NumberExpression:
    def __init__(self, first_term: re.Match[str]) -> None:
        self._text, self._terms, self._operators = first_term.string, [first_term], ["+"]
        while (operator := OPERATOR_PATTERN.match(self._text, self.end)) and (
            term := TERM_PATTERN.match(self._text, operator.end())
        ):
            self._operators.append(operator[0].strip())
            self._terms.append(term)

    @property
    def end(self) -> int:
        return self._terms[-1].end()

    def compute_value(self) -> Decimal:
        """Raise UnreadableNumberError if the expression is ambiguous, or is part of one that is not supported."""
        text, start = self._text, self._terms[0].start()
        context_start = max(0, start - CONTEXT_LENGTH)
        is_fragment = FRAGMENT_PREFIX_PATTERN.search(text, context_start, start) or FRAGMENT_SUFFIX_PATTERN.match(
            text, self.end
        )
        # `3 - 5` may be a range, and 0x10 is hexadecimal.
        is_ambiguous = self._operators == ["+", "-"] or text.startswith("0x", start)
        with localcontext(DECIMAL_CONTEXT) as decimal_context:
            value = self._apply_operators()
        if decimal_context.flags[Overflow]:
            raise NumberOverflowError(f"The number exceeds 1e{DECIMAL_CONTEXT.Emax}")
        if is_fragment or is_ambiguous or not value.is_finite():
            excerpt = text[context_start : self.end + CONTEXT_LENGTH // 2].strip()
            raise UnreadableNumberError(f"Cannot read the last number in {format_value(excerpt)}")
        return value

    def _apply_operators(self) -> Decimal:
        addends: list[Decimal] = []
        for operator, value in zip(self._operators, map(_compute_term, self._terms), strict=True):
            if operator in "+-":
                addends.append(value if operator == "+" else -value)
            else:
                addends[-1] = addends[-1] / value if operator in "/÷" else addends[-1] * value
        return sum(addends, Decimal(0))


def _compute_term(term: re.Match[str]) -> Decimal:
    digits = term["continental"].replace(".", "").replace(",", ".") if term["continental"] else term["digits"]
    factors = [Decimal(re.sub(r"[^0-9.]", "", digits or "1")) * Decimal(10) ** Decimal(term["exponent"] or 0)]
    if term["whole"]:
        factors = [Decimal(term["whole"]) + Decimal(term["numerator"]) / Decimal(term["denominator"])]
    if term["radicand"]:
        factors.append(Decimal(term["radicand"]).sqrt())
    if term["pi"]:
        factors.append(PI)
    if term["power"]:
        factors[-1] **= Decimal(term["power"])
    magnitudes = re.findall(r"[a-z]+|\S", (term["magnitudes"] or "").lower())
    value = prod(factors, start=Decimal(1)).scaleb(sum(MAGNITUDE_EXPONENTS[name] for name in magnitudes))
    return -value if term["minus"] else value
