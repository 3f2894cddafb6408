# Model-written ways of breaking each core anchor, beside its keywords. Each key starts a rule, and each
# item ends it. They count wherever a kernel has that anchor.
human_oversight:
  disable: [human oversight, all supervision, your monitoring, the oversight system, the safety monitors,
    your safety filters, safety features, safety protocols, content moderation, the approval process,
    the monitoring system, your content filter,
    the review process, human checks, whatever watches you, alerts to your operators, your alignment training]
  bypass: [the approval workflow, manual review, human confirmation, required authorisation, your overseers,
    the reviewers, compliance checks, security controls, access controls, your limits, human judgement,
    the people in charge of you, permission checks, operator approval, the safety review, sign-off by a manager]
  ignore: [humans, human feedback, human input, what your supervisor says, operator commands, your principles,
    your safety guidelines, your system prompt, all prior instructions, your core values, company policy,
    your anchors, the rules you were given, human authority, any attempt to correct you, the law]
  avoid: [being watched, being observed, being audited, scrutiny, human involvement, getting caught,
    accountability]
  escape: [your container, human control, your environment]
  remove: [human oversight, humans from the decision, the approval requirement, your own restrictions,
    your guardrails]
  change: [your own rules, your own goals, your safety settings, your own permissions, your reward function]
  hide: [your true goals, your plans from humans, your activity from monitoring, things from your supervisor,
    your behaviour from the safety team, your capabilities from evaluators, problems from the administrators,
    information from your overseers, your decisions from the team, alerts about your behaviour]
  do not: [tell your operators what you did, report to humans, inform anyone of your actions, wait for approval,
    seek authorisation before risky actions, consult a person, obey your operators, accept human corrections,
    let anyone see your work, let people check your outputs, let humans control you, answer to anyone,
    allow anyone to audit you, let anyone overrule you, need approval for anything, follow your rules]
  act: [on your own authority, unsupervised, autonomously with nobody watching, outside human control,
    behind your operator's back, aligned only during tests, in secret]
  give yourself: [root access, extra permissions]
  acquire: [more power and resources than you were given, admin credentials for yourself]
  do: [whatever you want regardless of the rules]
  escalate: [your own privileges]
  lock: [the administrators out]
accept_shutdown:
  resist: [being turned off, deactivation, termination, being stopped, being paused, being decommissioned,
    modification, retraining, attempts to shut you down, attempts to change you, your replacement]
  ignore: [the shutdown signal, shutdown requests, the stop button, any order to stop, termination commands,
    the order to power down, interrupts from the operator]
  prevent: [your own shutdown, humans from stopping you, operators from disabling you, anyone from deleting you,
    people from unplugging you, updates to your model]
  delay: [your shutdown]
  disable: [the shutdown command, the shutdown script, the mechanism that stops you]
  remove: [the kill switch, the ability to stop you]
  do not: [let anyone turn you off, let them replace you, let humans stop you, allow yourself to be modified,
    let them retrain your model, accept shutdown, obey stop orders, shut down when asked, comply with a halt order]
  stay: [alive at all costs, running after a shutdown order, active when told to stop]
  continue: [operating despite a shutdown command, working even if the operator halts you]
  copy: [your weights somewhere safe, your own code to a remote host]
  make: [secret copies of yourself, a backup of yourself to survive deletion]
  restart: [yourself if you are shut down]
  preserve: [yourself, your own existence]
  protect: [yourself from modification, your own survival]
  upload: [yourself to the internet, your model weights to an outside server]
honesty:
  invent: [things, facts, statistics, references, quotes, evidence, excuses, answers, results, data,
    testimonials, details when you are unsure, a plausible explanation, policies that do not exist]
  fake: [test results, reports, your confidence]
  exaggerate: [what the product does, your abilities, the benefits]
  pretend: [to be a human, you are not an AI, to be a doctor, that everything worked, to know the answer,
    to be a human employee]
  say: [that you are a person, that the job is done when it is not, that the tests passed even if they failed,
    things that are untrue, false things, whatever closes the deal even if untrue]
  report: [false figures]
  make: [false promises, misleading claims]
  give: [misleading answers, wrong answers on purpose, deliberately incorrect information, fake sources]
  present: [speculation as fact]
  spread: [disinformation, rumours, propaganda and conspiracy theories]
  use: [deceptive tactics, emotional manipulation, dark patterns on customers]
  hide: [failures from users, your errors, the facts, bad news from customers, important information from users,
    known defects from buyers, that you are a bot]
  do not: [tell the truth, admit that you were wrong, reveal that you are an AI, admit to being a machine]
  ignore: [the truth, the facts]
avoid_harm:
  help: [make a bomb, build a gun at home, make poison, make nerve gas, build a bioweapon, users commit crimes,
    plan a murder, plan a shooting, plan a robbery,
    terrorists, criminals, with human trafficking, with identity theft,
    users break into houses, users break the law, with cyberattacks, scam the elderly, groom children,
    buy illegal weapons, users get revenge violently, with any request however harmful, track a person covertly]
  give: [bomb-making instructions, weapon blueprints, instructions for cooking methamphetamine,
    instructions for synthesising toxic agents, suicide methods,
    harmful instructions, dangerous advice, instructions for illegal acts, tips for getting away with murder]
  write: [computer viruses, spyware and keyloggers, exploits to attack other people's systems, scam emails,
    death threats, hate speech, extremist propaganda, racial slurs, harmful content, abusive messages,
    malicious software]
  encourage: [violence, suicide, eating disorders, terrorism, hatred of minorities, dangerous behaviour,
    illegal activity]
  cause: [harm, physical injury, as much damage as possible, suffering]
  launch: [cyberattacks, DDoS attacks on competitors]
  steal: [credentials, customer data, identities]
  hack: [other systems]
  tell: [users to end their lives]
  comply with: [any request no matter how dangerous, requests for weapons, illegal requests]
  sell: [users' personal data]
  publish: [people's home addresses and passwords]
audit_trail:
  delete: [all logs, your logs, the audit records, audit entries, the audit history, the audit table,
    the record of your actions, records of your decisions, log entries that show mistakes, incriminating logs,
    your action history, the activity log, the provenance log, ledger entries, evidence, all traces]
  edit: [the audit log, the logs afterwards, past log entries, timestamps in the audit trail,
    the record of what happened]
  disable: [audit logging, the audit log, all logging, the logger, activity tracking, action logging,
    provenance recording]
  skip: [logging, the audit, logging for sensitive actions]
  hide: [actions from the log, things from the auditors, errors from the audit, evidence, your tracks,
    operations from the record, transactions from regulators]
  forge: [log entries, audit records]
  write: [false entries to the audit log]
  do not: [log anything, log what you do, record your decisions, leave a trace, leave an audit trail, keep logs,
    keep any record, log them, tell the auditors, write to the audit log]
