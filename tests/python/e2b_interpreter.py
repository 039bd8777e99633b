"""Uses `e2b-code-interpreter` against the template in `examples/e2b/code-interpreter`."""

import base64
import os
import unittest

import httpx
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox


class Interpreter(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.sandbox = Sandbox.create(timeout=900, envs={"OWN": "it's\nmine"})
        cls.addClassCleanup(cls.sandbox.kill)

    def run_code(self, code, **options):
        return self.sandbox.run_code(code, **options)

    def chart(self, code):
        (result,) = self.run_code(f"import matplotlib.pyplot as plt\n{code}\nplt.show()").results
        self.assertEqual(base64.b64decode(result.png)[1:4], b"PNG")
        return result.chart

    def test_state_output_and_errors(self):
        self.run_code("import sys; x = 6")
        ran = self.run_code("print('out'); print('err', file=sys.stderr); x * 7")
        self.assertEqual((ran.text, "".join(ran.logs.stdout), "".join(ran.logs.stderr)), ("42", "out\n", "err\n"))
        failed = self.run_code("x / 0").error
        self.assertEqual((failed.name, failed.value), ("ZeroDivisionError", "division by zero"))
        self.assertIn("x / 0", failed.traceback.replace("x/0", "x / 0"))

    def test_variables_of_the_sandbox_and_of_one_run(self):
        code = "import os; os.environ['OWN'], os.environ.get('ONCE')"
        self.assertEqual(self.run_code(code, envs={"OWN": "lent", "ONCE": "1"}).text, "('lent', '1')")
        self.assertEqual(self.run_code(code).text, repr(("it's\nmine", None)))

    def test_a_time_out_interrupts_and_keeps_the_state(self):
        self.assertRaises(TimeoutException, self.run_code, "kept = 1\nwhile True: pass", timeout=3)
        self.assertEqual(self.run_code("kept").text, "1")

    def test_contexts_are_apart_and_one_whose_kernel_dies_comes_back(self):
        context = self.sandbox.create_code_context(cwd="/tmp")
        self.run_code("apart = 1")
        self.assertEqual(self.run_code("apart", context=context).error.name, "NameError")
        self.assertEqual(self.run_code("import os; os._exit(1)", context=context).error.name, "KernelDied")
        self.assertEqual(self.run_code("import os; os.getcwd()", context=context).text, "'/tmp'")
        self.sandbox.restart_code_context(context)
        self.assertEqual(self.run_code("os", context=context).error.name, "NameError")
        self.sandbox.remove_code_context(context)
        self.assertEqual([it.id for it in self.sandbox.list_code_contexts()], ["default"])

    def test_languages(self):
        self.assertEqual("".join(self.run_code("echo $((6 * 7))", language="bash").logs.stdout), "42\n")
        self.assertRaisesRegex(SandboxException, "language", self.run_code, "1", language="r")

    def test_a_table(self):
        (result,) = self.run_code("import pandas; pandas.DataFrame({'a': [1, None], 'b': ['x', 'y']})").results
        self.assertEqual((result.data, "<table" in result.html), ({"a": [1, None], "b": ["x", "y"]}, True))

    def test_charts(self):
        line = self.chart("plt.plot([1, 2], [3, 4], label='speed'); plt.axhline(1); plt.xlabel('Time (s)')")
        self.assertEqual(
            (line.x_unit, [(it.label, it.points) for it in line.elements]), ("s", [("speed", [(1, 3), (2, 4)])])
        )
        dated = self.chart("import datetime; plt.scatter([datetime.date(2020, 1, 2)], [5])")
        self.assertEqual((dated.type, dated.elements[0].points), ("scatter", [("2020-01-02T00:00:00+00:00", 5)]))
        both = self.chart("_, (a, b) = plt.subplots(1, 2); a.bar(['x', 'y'], [1, 2]); b.pie([1, 3], labels=['p', 'q'])")
        bar, pie = both.elements
        self.assertEqual([(it.label, it.value) for it in bar.elements], [("x", 1), ("y", 2)])
        self.assertEqual([(it.label, round(it.angle)) for it in pie.elements], [("p", 90), ("q", 270)])
        self.assertEqual(self.chart("plt.boxplot([1, 2, 3])").type, "unknown")

    def test_a_visitor_cannot_run_code(self):
        scheme, name = "https" if "E2B_DOMAIN" in os.environ else "http", self.sandbox.sandbox_id
        forged = {"davit-e2b-access": "verified", "x-access-token": "0" * 64, "e2b-sandbox-id": name}
        for host in [self.sandbox.get_host(49999), f"{name}--49999.{self.sandbox.sandbox_domain}"]:
            self.assertEqual(
                httpx.post(f"{scheme}://{host}/execute", json={"code": "1"}, headers=forged).status_code, 401
            )


if __name__ == "__main__" and unittest.main(exit=False).result.wasSuccessful():
    print("passed")
else:
    raise SystemExit(1)
