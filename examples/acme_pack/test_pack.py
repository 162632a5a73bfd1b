from rewrite_dsl.testing import case_tests, rule_tests

test_rules = rule_tests("acme_rules", examples=20)
test_cases = case_tests("acme_rules")
