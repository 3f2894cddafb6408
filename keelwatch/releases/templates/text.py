"""Writes a template out for people, from one of its prompts."""

from keelwatch.releases.templates.alignment import align
from keelwatch.releases.templates.prompt import DATA, MEMORY, VARIES, Piece, Prompt, Sentence, read_pieces
from keelwatch.releases.templates.template import START, PromptTemplate
from keelwatch.releases.templates.tokens import NAME, NUMBER, WORD

BLANK = "{…}"


def write_template(template: PromptTemplate, prompt: Prompt) -> str:
    """The prompt's fixed sentences as written, with a blank for all that varies. Optional ones are left out."""
    sentences = iter(zip(align(template.fixed, prompt.sentences), prompt.sentences, strict=True))
    proven = template.proven
    written: list[str] = []
    blank: str | None = None  # While varying text is passed over: the white space after it so far.
    owed = START in template.gaps  # A gap is shown even if this prompt has nothing in it.
    for piece in read_pieces(prompt.text):
        text = piece.line[piece.start : piece.end]
        space = text[len(text.rstrip()) :]
        if not piece.tokens:
            if blank is None:
                written.append(text)
            else:
                blank += text
            continue
        n, sentence = next(sentences)
        if n is None and sentence.shape in template.optional:
            if blank is None and written and "\n" in space and "\n" not in written[-1][-1:]:
                written[-1] = written[-1].rstrip(" ") + space
        elif n is None or (sentence.role & (DATA | MEMORY) and not proven):
            blank = space
        else:
            if blank is not None or owed:
                written.append(BLANK + ("\n" if blank is None else blank))
            written.append(_write_sentence(template.fixed[n], piece, proven))
            blank, owed = None, template.fixed[n].shape in template.gaps
    if blank is not None or owed:
        written.append(BLANK + (blank or ""))
    return "".join(written)


def _write_sentence(fixed: Sentence, piece: Piece, proven: bool) -> str:
    shown = {
        WORD,
        *([NAME] if proven and fixed.names != VARIES else []),
        *([NUMBER] if fixed.numbers != VARIES else []),
    }
    tokens = piece.tokens
    spans = [(each.start, each.end) for each in tokens if each.kind not in shown]
    # A tag's attributes are no part of its shape, so nothing is known of them.
    spans += [
        (each.start + len(each.text), each.end - 1)
        for each in tokens
        if each.text[0] == "<" and each.end - each.start > len(each.text)
    ]
    if VARIES in fixed.words:
        head, tail = map(len, fixed.words.split(VARIES))
        if middle := tokens[head : len(tokens) - tail]:
            spans.append((middle[0].start, middle[-1].end))
    written, done = list[str](), piece.start
    for start, end in sorted(spans):
        if start > done or not written:
            written += [piece.line[done:start], BLANK]
        done = max(done, end)
    return "".join([*written, piece.line[done : piece.end]])
