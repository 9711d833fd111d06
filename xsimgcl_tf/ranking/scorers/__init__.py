"""The ranking signals. A new one is a `Scorer` in its own file, and one line in `SCORERS`."""

from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.ranking.scorers.content import ContentScorer
from xsimgcl_tf.ranking.scorers.cosine import CosineScorer
from xsimgcl_tf.ranking.scorers.cosine_item_knn import CosineItemKnnScorer
from xsimgcl_tf.ranking.scorers.embedding import EmbeddingScorer
from xsimgcl_tf.ranking.scorers.item_knn import ItemKnnScorer
from xsimgcl_tf.ranking.scorers.item_similarity import ItemSimilarityScorer
from xsimgcl_tf.ranking.scorers.log_item_knn import LogItemKnnScorer
from xsimgcl_tf.ranking.scorers.repeat import RepeatScorer
from xsimgcl_tf.ranking.scorers.trend import TrendScorer
from xsimgcl_tf.ranking.scorers.user_count import UserCountScorer

SCORERS: tuple[type[Scorer], ...] = (
    EmbeddingScorer,
    ItemKnnScorer,
    ItemSimilarityScorer,
    UserCountScorer,
    CosineScorer,
    LogItemKnnScorer,
    CosineItemKnnScorer,
    TrendScorer,
    RepeatScorer,
    ContentScorer,
)
