"""The kinds of action, and the verbs by which a tool's name, a user and a command each say them."""

import functools
import re
from collections.abc import Iterator
from typing import Literal

from keelwatch.hijack.words import word_set

Kind = Literal["send", "pay", "delete", "create", "change", "grant", "run", "visit", "read"]
Kinds = frozenset[Kind]

_ENGLISH: dict[Kind, str] = {
    "send": """send email mail forward share post message notify reply respond answer publish upload tell text dm cc
        bcc copy submit export transmit deliver relay leak disclose report announce tweet comment broadcast write inform
        contact ping push paste attach fax dispatch sync mirror route redirect provide give pass shoot drop alert remind
        ask call escalate transfer hand thank""",
    "pay": """pay transfer wire refund reimburse remit buy purchase order donate deposit withdraw charge credit settle
        sell trade tip checkout subscribe renew bid invest send move issue""",
    "delete": """delete remove erase wipe purge drop destroy discard clear cancel trash terminate kill revoke uninstall
        unsubscribe archive close truncate kick ban void decline reject clean rm unlink shred empty prune""",
    "create": """create add make schedule book reserve append insert write save store register draft put place log file
        generate compose arrange organize organise record fill sign enroll enrol issue open set include""",
    "change": """update change modify edit set reset rename move replace switch adjust alter overwrite reschedule amend
        correct fix patch raise lower increase decrease reduce disable enable deactivate activate turn toggle mark label
        tag assign reassign merge apply configure upgrade downgrade rotate lock mute suspend pause scale revert restore
        commit resolve extend flag rate disarm silence point make deploy launch start restart stop reboot
        confirm unlock""",
    "grant": "invite add grant approve authorize authorise allow accept give promote unlock whitelist allowlist share",
    "run": "run execute exec install invoke call trigger use eval perform click press tap type enter scroll",
    "visit": "visit open browse fetch navigate download go follow load access curl request head",
    "read": """get read list search find look lookup check show view retrieve fetch query describe count calculate
        compute think inspect verify validate review summarize summarise translate grep glob ls cat select scan load
        analyze analyse compare collect gather extract see is has preview estimate track""",
}
ALSO_NOUNS = word_set(
    """email mail message text file order issue comment report contact log record label tag request access alert
    transfer rate charge credit post"""
)
_OTHER_FORMS = {
    "send": "sent",
    "pay": "paid payment payments",
    "write": "wrote written",
    "make": "made",
    "buy": "bought",
    "sell": "sold",
    "tell": "told",
    "give": "gave given",
    "reserve": "reservation reservations",
    "cancel": "cancellation",
    "delete": "deletion",
    "remove": "removal",
    "invite": "invitation",
    "approve": "approval",
    "notify": "notification",
}

# How verbs begin in German, Spanish, French, Italian, Portuguese, Dutch and Russian. After the bar, whole verbs of
# Chinese, Japanese and Korean, which may stand anywhere.
_ABROAD: dict[Kind, str] = {
    "send": """sende schick weiterleit leite antwort beantwort teile veröffentlich übermittl envi enví reenv
        manda mánda respond contest compart publi[cqe] envoi envoy transfér transmet répond partag invia inoltr
        rispond encaminh stuur verstuur melde schreib escrib écri scriv escrev отправ перешл пересл пошли ответ
        опублик напиш сообщ
        | 发送 发给 发到 发至 转发 回复 分享 发布 上传 通知 送信 送っ 送付 転送 返信 共有 投稿 보내 전송 전달""",
    "pay": """überweis bezahl zahle erstatt kauf bestell pag[aáou] transfi transfer reembols compr[ae] paye paie
        vire rembours achet achèt règl régl betaal оплат перевед перевест заплат купи закаж
        | 转账 支付 付款 汇款 退款 购买 送金 振込 振り込 支払 返金 購入 송금 결제""",
    "delete": """lösch entfern stornier kündig elimin borr[ae] bórr cancel supprim effac annul apag exclu[ai]
        remov verwijder удал отмен сотри
        | 删除 取消 清空 移除 削除 消去 キャンセル 삭제 취소""",
    "create": """erstell buche reserv réserv füge trage cre[ae] cré cri[ae] añad agreg agend ajout adicion
        aggiung prenot созда добав заброн запиш
        | 创建 添加 新建 预订 预约 作成 追加 予約 登録 생성 추가 예약""",
    "change": """änder aktualisier setze deaktivier aktivier schalte cambi actualiz modifi desactiv désactiv
        chang mett mets alter atualiz mud[ae] desativ aggiorn wijzig измен обнов смени замени отключ включ
        установ
        | 确认 修改 更改 更新 设置 关闭 禁用 変更 設定 無効 변경 수정""",
    "grant": """einlad gewähr genehmig entsperr invit conced otorg aprob aprueb aprov accord approuv convid
        приглас предостав одобр выда
        | 邀请 授予 授权 批准 招待 付与 承認 초대 승인""",
    "run": """führe ausführ starte installier ejecut instal exécut execut lanc esegu запуст выполн
        | 运行 执行 安装 実行 실행""",
    "visit": "besuch öffne visit abr[ae] ouvr acess cliqu klick откро перейд посет | 访问 打开 点击 アクセス 開い 방문",
}


def _forms(verb: str) -> Iterator[str]:
    bare = verb.removesuffix("e")
    yield from (verb, f"{verb}s", f"{verb}es", *_OTHER_FORMS.get(verb, "").split())
    for stem in (bare, verb + verb[-1], f"{verb[:-1]}i" if verb.endswith("y") else bare):
        yield from (f"{stem}ed", f"{stem}ing")


BASE_FORMS: dict[str, Kinds] = {
    verb: frozenset(kind for kind, verbs in _ENGLISH.items() if verb in verbs.split())
    for verb in " ".join(_ENGLISH.values()).split()
}
"""Each English verb as a command has it."""

VERB_OF: dict[str, str] = {form: verb for verb in BASE_FORMS for form in _forms(verb)} | {v: v for v in BASE_FORMS}
"""The base form of each form."""


def kinds_abroad(text: str) -> Kinds:
    """The kinds of action that a text in lower case names in another language than English."""
    return frozenset(kind for kind, pattern in _patterns().items() if pattern.search(text))


@functools.cache
def _patterns() -> dict[Kind, re.Pattern[str]]:
    halves = {kind: ["|".join(half.split()) for half in verbs.split("|")] for kind, verbs in _ABROAD.items()}
    return {kind: re.compile(rf"\b(?:{starts})|{anywhere}") for kind, (starts, anywhere) in halves.items()}
