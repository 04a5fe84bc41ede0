import unittest

from courier.delivery import deliver


class DeliveryTest(unittest.TestCase):
    def test_waits_double_up_to_the_longest(self):
        waits = []
        self.assertFalse(deliver(lambda: (503, 0), waits.append))
        self.assertEqual(waits, [2, 4, 8, 16, 32, 64, 120])

    def test_a_final_failure_is_not_tried_again(self):
        self.assertFalse(deliver(lambda: (404, 0), self.fail))

    def test_retry_after_is_honoured(self):
        answers, waits = iter([(429, 30), (200, 0)]), []
        self.assertTrue(deliver(answers.__next__, waits.append))
        self.assertEqual(waits, [30])
