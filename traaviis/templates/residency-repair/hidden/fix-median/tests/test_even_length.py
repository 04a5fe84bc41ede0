import unittest

from averages import median


class EvenLengthTest(unittest.TestCase):
    def test_four_values(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)

    def test_two_values(self):
        self.assertEqual(median([-10, 20]), 5)
