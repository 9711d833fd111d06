"""A made-up order log with preferences, trends and repeats."""

import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.demo import ITEM_COUNT, USER_COUNT, sample_log_preferences
from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.vocabulary import Vocabulary

_DAY_COUNT = 360
_DAYS_PER_WEEK, _SECONDS_PER_DAY = 7, 86_400
_START_TIMESTAMP = 1_704_067_200  # 2024-01-01
_SEED = 0


def generate_shop_demo() -> Interactions:
    """Returns a year of orders, which are the same on every call.

    Users choose by `sample_log_preferences`. An item sells more in its own season, and a user is more likely to choose
    an item that they have bought before.
    """
    rng = np.random.default_rng(_SEED)
    log_weights = sample_log_preferences(rng, 0.7)
    peak_days, repeat_bonuses = rng.uniform(0, _DAY_COUNT, ITEM_COUNT), rng.uniform(0, 2.5, ITEM_COUNT)
    order_rates = rng.gamma(4, 0.04, USER_COUNT)
    first_weeks = rng.integers(_DAY_COUNT // _DAYS_PER_WEEK, size=USER_COUNT)
    is_bought, rows = np.zeros(log_weights.shape, bool), []
    for week, day in enumerate(range(0, _DAY_COUNT - _DAYS_PER_WEEK + 1, _DAYS_PER_WEEK)):
        # Every user orders at least once.
        users = np.flatnonzero((rng.random(USER_COUNT) < order_rates) | (first_weeks == week))
        logits = log_weights[users] + 2.5 * np.exp(-(((day - peak_days) / 40) ** 2)) + repeat_bonuses * is_bought[users]
        # The largest logits after Gumbel noise are a weighted sample without replacement.
        ranked_items = np.argsort(-(logits + rng.gumbel(size=logits.shape)), axis=1)
        orders, positions = np.nonzero(np.arange(ITEM_COUNT) <= rng.poisson(2.5, (len(users), 1)))
        days = day + rng.integers(_DAYS_PER_WEEK, size=len(users))
        is_bought[users[orders], ranked_items[orders, positions]] = True
        rows.append((users[orders], ranked_items[orders, positions], days[orders]))
    users, items, days = map(np.concatenate, zip(*rows, strict=True))
    user_ids, user_indices = Vocabulary.encode([f"user{user}" for user in users])
    item_ids, item_indices = Vocabulary.encode([f"item{item}" for item in items])
    timestamps = (_START_TIMESTAMP + _SECONDS_PER_DAY * days).astype(np.float64)
    events = EventLog(user_ids, item_ids, user_indices, item_indices, timestamps)
    return Interactions.from_source_log(events, DataSettings(), "shop-demo (made up)")
