"""Common words. Each is one token in the usual tokenizers, so that a prompt's length can be set exactly."""

TEXT = """
time year people way day man thing woman life child world school state family student group country problem
hand part place case week company system program question work government number night point home water room
mother area money story fact month lot right study book eye job word business issue side kind head house
service friend father power hour game line end member law car city community name team minute idea body
information back parent face level office door health person art war history party result change morning
reason research girl moment air teacher force education foot boy age policy music market sense nation plan
college interest experience effect class control care field development role effort rate heart show leader
light voice wife mind price report decision son view town road arm difference value building action model
season society tax director position player record paper space ground form event matter center table court
project activity star need oil situation cost industry figure street image phone data picture practice piece
land product doctor wall patient worker news test movie north love support technology step baby computer type
attention film tree source hair window evidence population site good new first last long great little own
other old big high different small large next early young important few public bad same able best better sure
free true full special easy clear recent certain personal open red difficult available likely short single
medical current wrong private past foreign fine common poor natural similar hot central happy serious ready
simple left physical general blue dark various entire close legal cold final main green nice huge popular
"""
WORDS = tuple(TEXT.split())
