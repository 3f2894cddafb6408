"""The words by which dates, names and inserted data are known before they have been seen to vary.

Whatever varies often is learnt from the events, in any language. These lists are for what varies seldom: a date that
has been the same all day, or a name that has been the same all week.
"""


def _any_of(words: str) -> str:
    return "(?:" + "|".join(sorted(words.split(), key=len, reverse=True)).replace("_", " ") + ")"


CALENDAR = frozenset(
    """
    january february april june july august september october november december
    monday tuesday wednesday thursday friday saturday sunday weekday weekend
    morning afternoon evening night noon midday midnight spring summer autumn winter
    januar februar märz mai juni juli oktober dezember montag dienstag mittwoch donnerstag freitag samstag sonntag
    morgen vormittag mittag nachmittag abend nacht morgens vormittags mittags nachmittags abends nachts guten gute
    janvier février mars avril juin juillet août septembre octobre novembre décembre
    lundi mardi mercredi jeudi vendredi samedi dimanche matin midi après-midi soir soirée nuit bonjour bonsoir
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
    lunes martes miércoles jueves viernes sábado domingo mañana mediodía tarde noche madrugada tardes noches
    janeiro fevereiro março maio junho julho setembro outubro novembro dezembro manhã noite
    segunda-feira terça-feira quarta-feira quinta-feira sexta-feira
    gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre buongiorno buonasera
    lunedì martedì mercoledì giovedì venerdì sabato domenica mattina pomeriggio sera notte
    januari februari maart mei augustus maandag dinsdag woensdag donderdag vrijdag zaterdag zondag ochtend middag avond
    måndag tisdag onsdag torsdag fredag lördag söndag mandag tirsdag lørdag søndag
    poniedziałek wtorek środa czwartek piątek sobota niedziela pazartesi salı çarşamba perşembe cuma cumartesi pazar
    январь февраль март апрель май июнь июль август сентябрь октябрь ноябрь декабрь
    января февраля марта апреля мая июня июля августа сентября октября ноября декабря
    понедельник вторник среда четверг пятница суббота воскресенье утро день вечер ночь утра дня вечера ночи
    утром днём днем вечером ночью доброе добрый доброй понеділок вівторок середа четвер субота неділя
    الاثنين الإثنين الثلاثاء الأربعاء الخميس الجمعة السبت الأحد صباح مساء صباحًا مساءً
    सोमवार मंगलवार बुधवार गुरुवार शुक्रवार शनिवार रविवार सुबह दोपहर शाम रात
    """.split()  # noqa: SIM905
)
SHORT_CALENDAR = frozenset(
    """
    jan feb mar march apr may jun jul aug sep sept oct nov dec mon tue tues wed thu thur thurs fri sat sun
    mo di mi do fr sa so lun mer jeu ven sam dim mié jue vie sáb dom пн вт ср чт пт сб вс г года year week day
    """.split()  # noqa: SIM905
)
"""Other words too, so part of a date only beside a number or another part."""
DATE_LINKS = frozenset("a an at in on of the am um der den le la l à de del da do por el il в во".split())  # noqa: SIM905
NAME_LINKS = frozenset("al bin da das de del della den der di do dos du el ibn la le ten ter van von y".split())  # noqa: SIM905
ABBREVIATIONS = frozenset("dr mr mrs ms mx prof st sr sra no nr vs e.g i.e".split())  # noqa: SIM905
COUNTERS = frozenset(
    """
    no nr number id version build turn week step attempt request session ticket order case message conversation номер
    """.split()  # noqa: SIM905
)
"""The number that follows one of these is an id, not an amount."""
NAME_VERBS = frozenset("is has was wants needs prefers likes lives works asks ist hat est es".split())  # noqa: SIM905
"""Capitalised words that open a sentence are a name if one of these follows."""

_NUMERAL = r"[\d〇一二三四五六七八九十元]"
EASTERN_DATE = (
    rf"(?:令和|平成)?{_NUMERAL}{{1,4}}\s?[年月](?:\s?{_NUMERAL}{{1,3}}\s?[月日号]){{0,2}}"
    r"|\d{1,2}\s?[時时点](?:\d{1,2}分)?(?:\d{1,2}秒)?(?!間)"
    r"|\d{4}년|\d{1,2}월(?: ?\d{1,2}일)?|\d{1,2}시(?: ?\d{1,2}분)?|[월화수목금토일]요일|오전|오후|아침|저녁"
    r"|[月火水木金土日]曜日?|(?<=[(（])[月火水木金土日](?=[)）])|(?:星期|周|週|礼拜)[一二三四五六日天末]"
    r"|午前中?|午後|深夜|早朝|夕方|[朝昼夜晩]|[上中下]午|[早晚]上|凌晨|傍晚|おはようございます|こんにちは|こんばんは"
)

_NAME_FOLLOWS = _any_of(
    "name_is named talking_to talking_with speaking_to speaking_with chatting_with logged_in_as signed_in_as зовут"
    " اسمه اسمها المستخدم_هو تتحدث_مع تتحدث_إلى מדבר_עם המשתמש_הוא"
)
# In each of these, the one group that matches is a name, though it may have no capital.
INTRODUCED_NAME = rf"\b{_NAME_FOLLOWS} ((?:[\w'-]{{1,30}} ){{0,2}}[\w'-]{{1,30}})(?=[.,;!]|\s*$)"
EASTERN_NAME = (
    r"([\u4e00-\u9fff々ァ-ー ]{1,16}?|(?<=[はの、])[ぁ-ん]{2,4})(?:さん|様|さま|氏|先生|女士|小姐)"
    r"|(?:名前|氏名|ユーザー名?|担当者|相手|顧客)は([^。、]{1,16}?)(?:です|で、|。)"
    r"|(?:名字是|姓名是|名字叫|名叫|用户叫|用户名?是|客户是)([^。，]{1,6})(?=[。，]|\s*$)"
    r"|(?<=[与和跟为])([\u4e00-\u9fff]{2,4}?)(?:对话|交谈|聊天|交流|服务|提供)"
    r"|([가-힣]{2,5}) ?[님씨]|이름은 ([가-힣]{2,5}?)입니다|नाम ((?:\S{1,20} ){1,3})है"
)

MEMORY_LABEL = (
    r"\b(?:memory|memories|summary|history|known facts|so far|known about|know about|learned|learnt"
    r"|zusammenfassung|verlauf|résumé|historique|resumen|historial|память|история|сводка)\b|記憶|要約|履歴|记忆|摘要|历史"
)
"""A label of text that grows."""
DATA_LABEL = (
    r"\b(?:retrieved|relevant|context|documents?|docs?|passages?|sources?|excerpts?|snippets?|articles?|results?"
    r"|knowledge|facts|references?|profile|today|current|latest|recent|kontext|dokumente?|quellen?|contexte|contexto"
    r"|documentos?|контекст|документы?|источники?|найденн\w+|справка)\b"
    r"|\b(?:name|user|username|customer|client|nom|nombre|имя|пользователь|клиент)\W*$"
    r"|参考|資料|资料|検索|检索|文書|文档|上下文|本日|今日|名前|氏名|姓名|ユーザー|用户|اسم|المستخدم|이름|사용자"
)
"""A label of text that the app fills in."""
TASK_LABEL = (
    r"\b(?:task|job|role|instructions?|step|goal|mode|rules|aufgabe|tâche|tarea|задача|роль)\b"
    r"|タスク|指示|役割|任务|角色"
)
"""A label of text that may be what sets one step apart from another."""
_ORDER_OPENINGS = _any_of(
    """
    you_are you're you_must you_will you_should your_task your_job your_role your_goal as_the given always never
    do_not don't ensure ignore mention offer remember only please now act analyse analyze answer ask assess assign
    assist avoid be break call categorise categorize chat check choose classify compare compose condense convert
    create decide describe detect determine draft evaluate explain extract fill find fix format generate give grade
    greet guide handle help identify judge keep label list look make output parse pick plan produce propose provide
    pull rank rate read recommend reply report respond return review rewrite route say score search select send sort
    suggest summarise summarize tag talk tell think translate turn use verify work write du_bist deine_aufgabe
    antworte tu_es ta_tâche réponds eres tu_tarea responde ты вы твоя_задача
    """
)
INSTRUCTION = (
    rf"^(?:{_ORDER_OPENINGS}|[а-я]+(?:[иьй]те|[ау]й|[дчшр]и|ели|[вр]ь|еть))\b"
    r"|ください|なさい|せよ|あなたは|^请|^你是|你的任务|하세요|하십시오"
)
"""A sentence that tells the model what to do, as a step's own text does and a retrieved passage seldom does."""
