import unittest

from averages import mean, median


class AveragesTest(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(mean([1, 2, 6]), 3)

    def test_median_of_odd_length(self):
        self.assertEqual(median([9, 1, 4]), 4)
