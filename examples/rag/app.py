"""A help-center assistant that needs no model: it retrieves articles with BM25 and quotes the best sentence."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import mlflow
from mlflow.entities import Document

ARTICLES = json.loads(Path(__file__).with_name("articles.json").read_text())
STOP_WORDS = set(
    re.findall(r"\w+", "a an and are can do does for how i if in is it my of on the to what when you your")
)


def split_words(text):
    return [word for word in re.findall(r"\w+", text.lower()) if word not in STOP_WORDS]


def split_stems(text):
    return [re.sub(r"(ing|ed|es|e|s)$", "", word) for word in split_words(text)]


def rank_texts(query, texts, tokenize):
    """Return the texts that share a term with `query`, by descending BM25 score."""
    counts = {text: Counter(tokenize(text)) for text in texts}
    mean_length = sum(terms.total() for terms in counts.values()) / len(counts)
    scores = Counter()
    for term in tokenize(query):
        matches = [text for text in counts if term in counts[text]]
        rarity = math.log(1 + (len(counts) - len(matches) + 0.5) / (len(matches) + 0.5))
        for text in matches:
            frequency, relative_length = counts[text][term], counts[text].total() / mean_length
            scores[text] += rarity * frequency * 2.2 / (frequency + 0.3 + 0.9 * relative_length)
    return [text for text, _ in scores.most_common()]


@mlflow.trace(span_type="RETRIEVER")
def retrieve_articles(query, use_stemming):
    ids_by_text = {text: article_id for article_id, text in ARTICLES.items()}
    texts = rank_texts(query, ids_by_text, split_stems if use_stemming else split_words)
    return [Document(text, id=ids_by_text[text]) for text in texts[:2]]


@mlflow.trace
def answer(question, use_stemming=True):
    if not (documents := retrieve_articles(question, use_stemming)):
        return "I found no article about that."
    sentences = [sentence for document in documents for sentence in re.split(r"(?<=\.) ", document.page_content)]
    return rank_texts(question, sentences, split_stems)[0]


def answer_without_stemming(question):
    """The change under test: a simpler tokenizer for the index."""
    return answer(question, use_stemming=False)
