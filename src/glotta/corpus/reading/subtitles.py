"""Reads SRT and WebVTT subtitles as running text."""

import html
import re
from collections.abc import Iterator
from itertools import groupby

import pysubs2

from glotta.corpus.line_ends import ends_a_sentence, joint_of
from glotta.corpus.reading.files import MOST_PAGE_BYTES, Found, Unreadable, too_large
from glotta.records import DataFile, find_flaw, open_text

_PAUSE_MILLISECONDS = 2000  # one as long ends a paragraph, since some subtitles have no punctuation


def read_subtitles(file: DataFile) -> Iterator[Found]:
    with open_text(file) as (stream, _):
        if len(content := stream.read(MOST_PAGE_BYTES + 1)) > MOST_PAGE_BYTES:
            raise Unreadable(too_large(MOST_PAGE_BYTES))
    if flaw := find_flaw(content):
        raise Unreadable(f"it holds {flaw.what}; name its encoding with --encoding")
    content = re.sub(r"<[\d:.]+>", "", content)  # the time of a single word, which pysubs2 would take for a cue's
    cues = pysubs2.SSAFile.from_string(content, "vtt" if content.lstrip().startswith("WEBVTT") else "srt")
    if not cues:
        raise Unreadable("it holds no subtitles")
    yield Found("".join(_joined(cues)).strip(), "subtitles")


def _joined(cues: pysubs2.SSAFile) -> Iterator[str]:
    last, ended = "", 0
    for cue in cues:
        said = html.unescape(cue.plaintext.strip().partition("\n\n")[0])  # a note or the next cue's name may follow
        for line, _ in groupby(filter(None, map(str.strip, said.split("\n")))):
            if line != last:  # rolling captions show each line twice
                is_new = (
                    not last or ends_a_sentence(last) or line[0] in "-–—" or cue.start - ended > _PAUSE_MILLISECONDS
                )
                yield ("\n" if is_new else joint_of(last, line)) + line
            last, ended = line, cue.end
