import unittest

from courier.retry import next_wait


class LongestWaitTest(unittest.TestCase):
    def test_retry_after_cannot_pass_the_longest_wait(self):
        self.assertEqual(next_wait(1, 429, retry_after=3600), 120)
